"""Train a model, or resume a run."""

from pathlib import Path

from project.console import say, shell_line, short
from project.engine import fitting
from project.engine.experiment import Experiment
from project.engine.protocols import Downloads
from project.engine.stored import needs_its_config


def fit(experiment: Experiment) -> None:
    """Train a model, or resume a run."""
    job = experiment.job()

    def line(command: str, run: Path, *rest: str) -> str:
        config: list = ["--config", run / "config.yaml"] if needs_its_config(job.config) else []
        return shell_line(command, "--ckpt_path", run, *config, *rest)

    history = fitting.fit(job, resume_hint=lambda run: f"Resume with:\n  {line('fit', run)}")
    run, best = history.folder.path, history.best
    say()
    if job.saved and history.rows == job.saved.history["rows"]:
        say("This run had finished already. To go on, raise --trainer.max_epochs or --patience.")
    if best and (monitor := history.ranking.monitor):
        say(f"Best {monitor}: {best[monitor]:.4f}, in epoch {best['epoch']:.4g}")
    say(f"Run folder:  {short(run)}")
    is_saved = (run / "checkpoints").exists()
    if is_saved and (isinstance(job.data, Downloads) or fitting.has(job, "test")):
        say(f"Test it:     {line('test', run)}")
    elif is_saved and job.spec:
        say(f"Predict:     {line('predict', run, '--input', 'FOLDER_OR_FILE')}")
    say(f"See curves:  {shell_line('--logdir', run.parent, tool='tensorboard')}")
