"""Each shell, with the script that hetsim gives it, completes names."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ASK = {
    "bash": "COMP_WORDS=({line}); COMP_CWORD={last}; _hetsim_completion hetsim\n"
    "echo ${{COMPREPLY[@]}}",
    "zsh": "_arguments() {{ echo $@ }}; words=({line}); CURRENT=$#words; _hetsim_completion",
    "fish": "complete -C '{line}'",
}


@pytest.mark.parametrize("shell", ASK)
def test_a_shell_completes_systems_workloads_and_files(shell, tmp_path):
    scripts = Path(sys.executable).parent
    if not shutil.which(shell) or not (scripts / "hetsim").exists():
        pytest.skip(f"needs {shell} and the hetsim script")
    (tmp_path / "kernel.toml").touch()
    lines = ["hetsim predict k", "hetsim bench --system h"]
    script = [
        "compdef() { : }" * (shell == "zsh"),
        f"env _HETSIM_COMPLETE=source_{shell} hetsim > script; source ./script",
        *(ASK[shell].format(line=line, last=line.count(" ")) for line in lines),
    ]
    done = subprocess.run(
        [shell, "-c", "\n".join(script)],
        env=os.environ
        | {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}", "HOME": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert all(name in done.stdout for name in ("kmeans", "kernel.toml", "h200")), done.stderr
    assert "matmul" not in done.stdout
