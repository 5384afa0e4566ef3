"""Train a model, or resume a run."""

from pathlib import Path

from project.config.experiment import Experiment
from project.config.stored import names_outside_code
from project.console import say, shell_line, short
from project.training import fitting


def fit(experiment: Experiment) -> None:
    """Train a model, or resume a run."""
    job = experiment.job()

    def line(command: str, run: Path, *rest: str) -> str:
        config: list = ["--config", run / "config.yaml"] if names_outside_code(job.config) else []
        return shell_line(command, "--ckpt_path", run, *config, *rest)

    history = fitting.fit(job, resume_hint=lambda run: f"Resume with:\n  {line('fit', run)}")
    run, best = history.folder.path, history.best
    say()
    if job.saved and history.rows == job.saved.rows:
        say("This run had finished already. To go on, raise --trainer.max_epochs or --patience.")
    if best:
        say(f"Best {history.monitor}: {best[history.monitor]:.4f}, in epoch {best['epoch']}")
    say(f"Run folder:  {short(run)}")
    if (run / "checkpoints").exists() and job.data.has_test_set():
        say(f"Test it:     {line('test', run)}")
    elif (run / "checkpoints").exists():
        say(f"Predict:     {line('predict', run, '--input', 'FOLDER')}")
    say(f"See curves:  {shell_line('--logdir', run.parent, tool='tensorboard')}")
