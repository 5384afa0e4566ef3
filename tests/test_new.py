import os
import re
import site
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, TINY_NET, make_classes, refusal, results, run_cli, run_process, words

from project.commands.new import renamed


def call(*command, cwd="."):
    environment = {name: value for name, value in os.environ.items() if name != "REAL_DATA"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


@pytest.mark.parametrize("name", ["b", "birds_of_the_north_coast"])
def test_a_whole_copy_is_renamed_and_still_tidy(name):
    run_cli(f"new {name} --all")
    assert Path(name, "tests/test_resume.py").exists()
    files = [
        path for path in Path(name).rglob("*") if path.suffix in (".py", ".yaml", ".toml", ".md")
    ]
    leftovers = r"import project\b|from project\b|(?<![\[\w])project[./]\w|`project|\"project"
    assert [path for path in files if re.search(leftovers, path.read_text("utf-8"))] == []
    assert not [
        path for path in Path(name).rglob("*") if "benchmark" in path.name or path.name == ".ci"
    ]
    assert Path(name, ".github/workflows/test.yaml").exists()
    assert os.access(f"{name}/scripts/run", os.X_OK)
    call(sys.executable, "-m", "ruff", "check", cwd=name)
    call(sys.executable, "-m", "ruff", "format", "--diff", cwd=name)


def names(folder, pattern):
    return {path.stem for path in Path(folder).glob(pattern)} - {"__init__"}


def test_a_copy_has_one_family_of_recipes_and_what_it_imports():
    run_cli("new birds --config photos")
    assert names("birds/configs", "*") == {"photos", "photos_finetune"}
    assert names("birds/birds/nets", "*.py") == {"backbone", "normalize"}
    assert names("birds/birds/tasks", "*.py") == {"task", "classify", "tag", "regress", "grade"}
    assert not names("birds/birds", "*/*.*") & {"digits", "public", "muon", "starter"}
    assert names("birds/tests", "*") == {"test_quick"}
    assert {"competition", "photos", "runs", "architecture"} <= names("birds/docs", "*.md")
    for page in [Path("birds/README.md"), *Path("birds/docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
    pages = "".join(page.read_text("utf-8") for page in Path("birds/docs").glob("*.md"))
    assert "## Tags" in pages
    assert not re.search("--config (segment|pixels)|birds new", pages)
    run_cli("new numerals")
    assert Path("numerals/numerals/data/digits.npz").exists()
    assert "competition" not in names("numerals/docs", "*.md")


@pytest.mark.parametrize("recipe", ["digits", "photos", "segment", "pixels", "colorize", "starter"])
def test_a_copy_passes_its_own_test(recipe):
    run_cli(f"new birds --config {recipe}")
    assert "1 passed" in call(sys.executable, "-m", "pytest", cwd="birds")


def test_a_copy_of_the_starter_is_one_file(small_sets):
    run_cli("new birds --config starter")
    made = {path.name for path in Path("birds").rglob("*.*")}
    assert made == {"starter.py", "config.yaml", "test_starter.py", "README.md", "pyproject.toml"}
    assert len(Path("birds/starter.py").read_text().splitlines()) <= 150
    Path("data").rename("birds/data")
    for line in re.findall(r"^python (.*)", Path("birds/README.md").read_text(), re.MULTILINE):
        out = call(sys.executable, *line.split(), cwd="birds")
    assert "test/acc" in out


def test_prose_is_left_alone():
    prose = (
        "A moved project. Each project tests itself; the project's [project.scripts]\n[project]\n"
    )
    assert renamed(prose, "birds") == prose
    code = "import project\nproject fit\n`project.load` in project/cli.py"
    assert renamed(code, "birds") == code.replace("project", "birds")


def test_the_copy_has_its_own_default_and_opens_the_templates_runs(digits_run):
    run_cli("new birds --config photos --all")
    pics, start = make_classes("pics", {"red": 5, "blue": 5}).absolute(), ["-m", "birds"]
    run_process(f"fit {TINY_NET} --data.root", pics, start=start, cwd="birds")
    assert results("birds/runs/photos/version_0")["val/acc"] == 1
    assert (
        "test/acc"
        in run_process("test --ckpt_path", ".." / digits_run, start=start, cwd="birds").stdout
    )


@pytest.mark.parametrize(
    "name", ["my-birds", "2fast", "class", "Birds", "torch", "json", "optuna", "tests"]
)
def test_names_that_would_not_work(name):
    assert name in refusal(f"new {name}")
    assert not Path(name).exists()


def test_a_folder_in_use_is_left_alone():
    Path("birds").mkdir()
    Path("birds/notes.txt").write_text("mine")
    assert "not an empty folder" in refusal("new birds")
    assert [path.name for path in Path("birds").iterdir()] == ["notes.txt"]


def environment_with_our_libraries(folder):
    """Borrowing them saves installing torch again."""
    call(sys.executable, "-m", "venv", folder)
    (packages,) = Path(folder).glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    return Path(folder, "bin").absolute()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(source):
    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    elif not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    target = next(Path("dist").glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    programs = environment_with_our_libraries("env")
    call(programs / "pip", "install", "--no-deps", "--ignore-installed", target)
    assert "env" in call(programs / "python", "-c", "import project; print(project.__file__)")
    assert "Best val/acc" in call(programs / "project", "fit", "--trainer.max_epochs", "1")
    call(programs / "project", "new", "birds", "--config", "photos")
    assert Path("birds/configs/photos.yaml").exists()
    if source == "wheel":
        linter = environment_with_our_libraries("birds/.venv") / "lint-imports"
        linter.symlink_to(Path(sys.executable).with_name(linter.name))
        assert " passed" in call("scripts/test", cwd="birds")
        make_classes("pics", {"red": 5, "blue": 5})
        call("birds/scripts/run", *words(f"fit {TINY_NET} --data.root pics"))
        assert results("runs/photos/version_0")["val/acc"] == 1
