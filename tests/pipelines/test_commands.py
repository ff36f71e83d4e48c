import pkgutil
import subprocess
import sys

import pytest

import pipelines.commands

COMMANDS = {module.name for module in pkgutil.iter_modules(pipelines.commands.__path__)}


@pytest.mark.parametrize("name", sorted(COMMANDS - {"base", "container", "options"}))
def test_help_imports_no_torch(name):
    program = (
        f"import sys; from pipelines.commands.{name} import main\n"
        "main(['--help'], standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    assert (
        b"Usage"
        in subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    )


def test_every_name_of_the_api_exists():
    assert all(callable(getattr(pipelines, name)) for name in pipelines.__all__)
