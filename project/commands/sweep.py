"""Search for the best settings, with Optuna."""

import json
from pathlib import Path
from typing import Any

from project.console import import_extra, say, say_table, shell_line
from project.engine import fitting, runs
from project.engine.experiment import Experiment
from project.engine.protocols import Ranked
from project.engine.ranking import Ranking
from project.engine.recipes import read_yaml
from project.engine.trainer import require_one_process
from project.errors import Stopped, UserError, first_line, require
from project.files.disk import write


def sweep(experiment: Experiment, space: Path, trials: int = 20) -> None:
    """Search for the best settings, with Optuna. Run again, it goes on where it stopped.

    Args:
        space: A YAML file that gives each flag a list of choices, or {low, high, log, step}.
        trials: How many in all, counting those of earlier calls.
    """
    optuna = import_extra("optuna", "sweep")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    require(trials > 0, "--trials must be 1 or more.")
    ranges = read_yaml(space)
    distributions = {flag: distribution(optuna, flag, values) for flag, values in ranges.items()}
    for flag, values in ranges.items():  # a misspelt flag should not cost every trial
        first = values[0] if isinstance(values, list) else values["low"]
        experiment.variant(*as_flags({flag: first}))
    job = experiment.job()
    require_one_process(job, "sweep")
    remedy = "Set --data.val_fraction above 0, or add a validation_step and a val_dataloader."
    require(fitting.has(job, "val"), f"A sweep ranks by validation. {remedy}")
    ranking = Ranking(job.task, job.options)
    ranking.choose([job.task.monitor] if isinstance(job.task, Ranked) else ["validation loss"])
    monitor, lower = str(ranking.monitor), ranking.lower
    is_held_out = "train" not in monitor and not ranking.takes_last
    require(is_held_out, f"A sweep ranks by a validation metric, not by {monitor}.")

    settings = f"{job.config_text}space: {ranges}\n"
    folder = runs.folder_for(job.parent, "sweep", settings, job.starting_point())
    storage, direction = f"sqlite:///{folder / 'study.db'}", "minimize" if lower else "maximize"
    options = {"storage": storage, "direction": direction, "load_if_exists": True}
    study = optuna.create_study(study_name="sweep", **options)
    states = optuna.trial.TrialState

    # A trial that was interrupted stays RUNNING, and another is drawn in its place.
    while len(study.get_trials(states=(states.COMPLETE, states.FAIL))) < trials:
        study.sampler = optuna.samplers.TPESampler(seed=len(study.trials), n_startup_trials=5)
        trial = study.ask(distributions)
        flags = as_flags(chosen(trial.params, ranges))
        say(f"\nTrial {trial.number}: {' '.join(flags)}")
        try:
            hint = "Run the same command again to go on."
            variant = experiment.variant(*flags).job()
            place = folder / f"trial_{trial.number}"
            history = fitting.fit(variant, lambda run: hint, place, chosen(trial.params, ranges))  # noqa: B023
            require(history.ranking.monitor, "Log a validation loss, or add --monitor.")
            study.tell(trial, (history.best or {})[str(history.ranking.monitor)])
        except Stopped:
            raise
        except Exception as error:
            say(f"Trial {trial.number} failed: {first_line(error)}")
            study.tell(trial, state=states.FAIL)

    complete = study.get_trials(states=(states.COMPLETE,))
    ranked = sorted(complete, key=lambda trial: trial.value, reverse=not lower)
    require(ranked, "Every trial failed. The lines above say why.")
    best = experiment.variant(*as_flags(chosen(ranked[0].params, ranges)))
    heading = f"# {monitor} {ranked[0].value:.4f} as selected by a sweep"
    write(folder / "best.yaml", f"{heading}\n{best.dump()}")
    say()
    rows = [(t.number, t.value, *map(brief, chosen(t.params, ranges).values())) for t in ranked]
    say_table([("trial", monitor, *ranges), *rows[:10]])
    say(f"\nThe best score was selected from {len(ranked)} on the same images, so it flatters.")
    say("For an honest one, train it and test it on images that the sweep has not seen.")
    say(f"\nTrain the best:  {shell_line('fit', '--config', folder / 'best.yaml')}")
    say(f"Compare them:    {shell_line('--logdir', folder, tool='tensorboard')}")


def distribution(optuna: Any, flag: str, values: Any) -> Any:
    kinds = optuna.distributions
    try:
        if isinstance(values, list):  # as JSON, since Optuna stores only numbers and text
            return kinds.CategoricalDistribution([json.dumps(value) for value in values])
        whole = all(isinstance(values[end], int) for end in ("low", "high"))
        return (kinds.IntDistribution if whole else kinds.FloatDistribution)(**values)
    except (TypeError, KeyError, ValueError) as error:
        raise UserError(f"In the space, {flag} needs a list, or low and high: {error}") from error


def chosen(params: dict[str, Any], ranges: dict[str, Any]) -> dict[str, Any]:
    return {
        f: json.loads(params[f]) if isinstance(r, list) else params[f] for f, r in ranges.items()
    }


def as_flags(values: dict[str, Any]) -> list[str]:
    return [
        f"--{f.lstrip('-')}={v if isinstance(v, str) else json.dumps(v)}" for f, v in values.items()
    ]


def brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
