"""The installed man pages and completions, against what --help says."""

import re
import subprocess

import pytest
from support.terminal import Terminal

pytestmark = pytest.mark.release_only


@pytest.fixture(scope="module")
def share(build, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("install")
    for folder in "tools/cli", "daemon":
        subprocess.run(["cmake", "--install", build / folder, "--prefix", prefix], check=True)
    return prefix / "share"


def commands(sandbox):
    listed = sandbox.offramp("--help").stdout.split("Subcommands:\n")[1].split("\n\n")[0]
    return re.findall(r"^  (\w+)", listed, re.MULTILINE)


def flags(sandbox, program, *command):
    text = sandbox.run(sandbox.bin / program, *command, "--help").stdout
    return set(re.findall(r"^  (?:-\w,)?(--[\w-]+)", text, re.MULTILINE))


def test_the_man_pages_have_every_command_and_flag(sandbox, share):
    def page(program):
        source = share / f"man/man1/{program}.1"
        result = sandbox.run("groff", "-man", "-ww", "-Tascii", "-P-cbou", source)
        assert result.stderr == "" and "\nEXIT STATUS\n" in result.stdout
        return result.stdout

    parts = re.split(r"^   offramp (\w+) \[OPTIONS\]", page("offramp"), flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    assert list(sections) == commands(sandbox) and len(sections) >= 11
    for command, text in sections.items():
        wanted = flags(sandbox, "offramp", command) - {"--help"}
        assert "--json" in wanted and wanted <= set(re.findall(r"--[\w-]+", text))
    assert flags(sandbox, "offrampd") <= set(re.findall(r"--[\w-]+", page("offrampd")))


def test_bash_completes_commands_flags_values_and_paths(sandbox, share):
    def offers(*words):
        script = (
            'source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); "_$1"\n'
            'printf "%s\\n" "${COMPREPLY[@]}"'
        )
        source = share / "bash-completion/completions" / words[0]
        return set(sandbox.run("bash", "-c", script, "-", source, *words).stdout.splitlines())

    (sandbox.dir / "my output").mkdir()
    (sandbox.dir / "my.toml").touch()
    assert offers("offramp", "") == set(commands(sandbox))
    for command in commands(sandbox):
        assert offers("offramp", command, "--") == flags(sandbox, "offramp", command)
    assert offers("offrampd", "--quiet", "--") == flags(sandbox, "offrampd")
    assert offers("offramp", "logs", "--level", "=", "w") == {"warning"}
    assert offers("offramp", "verify", "m") == {"my output"}
    assert offers("offramp", "check", "m") == {"my output", "my.toml"}
    assert "mpirun.openmpi" in offers("offramp", "run", "--", "mpir")


def test_zsh_completes_at_a_real_prompt(sandbox, share):
    (sandbox.dir / "output").mkdir()
    (sandbox.dir / "outline.toml").touch()
    (sandbox.dir / ".zshrc").write_text(
        f"fpath=({share}/zsh/site-functions $fpath); autoload compinit; compinit -u -D\n"
        'offramp offrampd() { print "ran: $*." }; PS1="ready> "\n'
    )
    env = {"ZDOTDIR": str(sandbox.dir), "HOME": str(sandbox.dir)}
    with Terminal(sandbox, "zsh", "-d", "-i", env=env) as shell:
        shell.wait_for("ready> ")
        for keys, ran in [
            ("offramp dra\t--tim\t5", "drain --timeout=5"),
            ("offramp logs --level w\t", "logs --level warning"),
            ("offramp verify o\t", "verify output"),
            ("offramp run --ar\t1G -- mpirun.op\t", "run --arena=1G -- mpirun.openmpi"),
            ("offrampd --on-\t", "--on-demand"),
        ]:
            shell.type(keys + "\n")
            shell.wait_for(f"ran: {ran}.")
