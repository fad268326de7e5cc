"""xlab from a wheel and from a git URL, each in a new environment with no Node.js and no Graphviz."""

import subprocess
import sys
import tarfile
import zipfile

import pytest

import xlab
from tests.browser.lab import ROOT, Lab
from tests.install.user import User, check_explorer, check_first_lesson


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


@pytest.fixture(scope="module", params=["wheel", "git"])
def user(request, dist, tmp_path_factory):
    user = User(tmp_path_factory.mktemp(request.param))
    user.run(f"pip install '{dist[1] if request.param == 'wheel' else f'git+{ROOT.as_uri()}'}'")
    return user


def test_the_packages_hold_the_projects_files_and_nothing_else(dist):
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    files = set(subprocess.check_output(listing, cwd=ROOT, text=True).splitlines())
    with tarfile.open(dist[0]) as sdist, zipfile.ZipFile(dist[1]) as wheel:
        assert {name.partition("/")[2] for name in sdist.getnames()} == files | {"PKG-INFO"}
        shipped = {name.removeprefix("xlab/") for name in wheel.namelist() if ".dist-info/" not in name}
        assert any(name.endswith(".dist-info/licenses/LICENSE") for name in wheel.namelist())
    wanted = {
        name.removeprefix("xlab/") for name in files if name.startswith(("xlab/", "widgets/", "notebooks/"))
    }
    assert shipped == wanted - {"widgets/types.d.ts"} and "py.typed" in shipped


def test_explore_writes_a_report(user, page):
    assert user.run("command -v node || command -v dot", check=False).returncode
    (user.home / "softmax.mlir").write_bytes((ROOT / "tests/corpus/softmax.mlir").read_bytes())
    user.run("xlab explore softmax.mlir")
    page.goto((user.home / "report.html").as_uri())
    check_explorer(page.locator(".xlab-explorer"), user.home / "report.png")


def test_lab_opens_the_first_lesson_with_working_widgets(user, page):
    with user.serving("xlab lab") as (url, token):
        check_first_lesson(Lab(user.home / "xlab-lessons", url, token).visit(page), user.home / "lesson.png")


@pytest.mark.parametrize("user", ["wheel"], indirect=True)
def test_a_users_type_checker_sees_the_public_api(user):
    program = [f"xlab.{name}" for name in xlab.__all__]
    program += ["xlab.compile(xlab.parse('')).kernels[0].name", "xlab.explore(abs, 1).kernels[0].name"]
    program.insert(0, "xlab.Options(disable_hlo_passes=['cse'], optimization_level='O2', strict_math=True)")
    lines = ["import xlab", *(f"reveal_type({each})" for each in program), "xlab.explor"]
    (user.home / "mine.py").write_text("\n".join(lines))
    mypy = f"'{sys.executable}' -m mypy --strict --python-executable env/bin/python mine.py"
    *revealed, misspelt, _ = user.run(mypy, check=False).stdout.splitlines()
    assert len(revealed) == len(program) and not [each for each in revealed if each.endswith('"Any"')]
    assert all(each.endswith('str"') for each in revealed[-2:]) and 'no attribute "explor"' in misspelt
