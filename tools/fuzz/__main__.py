"""`python -m fuzz TARGET`: a coverage-guided campaign, and its report."""

import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from fuzz import TARGETS, load
from fuzz.line_coverage import reach
from fuzz.mutation import MAX_INPUT

_LAST_LINES = 60
_POSITIVE = click.IntRange(min=1)


@click.command()
@click.argument("target", type=click.Choice(TARGETS))
@click.option("--seconds", type=_POSITIVE, default=600, show_default=True, help="How long to run.")
@click.option(
    "--timeout", type=_POSITIVE, default=10, show_default=True, help="Seconds for one input."
)
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="For the log, failures, and a corpus that later runs go on from. Default: a new one.",
)
@click.option(
    "--replay",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Only run the input in this file, which needs no atheris.",
)
def main(target: str, seconds: int, timeout: int, folder: Path | None, replay: Path | None) -> None:
    """Fuzz one of Ringway's parsers. The exit status is 1 after a crash or a hang."""
    if replay:
        load(target).run(replay.read_bytes())
        click.echo(f"{target}: the input passes")
        return
    if not importlib.util.find_spec("atheris"):
        raise click.ClickException("this needs atheris: pip install -e '.[fuzz]'")
    home = (folder or Path(tempfile.mkdtemp(prefix="ringway-fuzz-"))) / target
    corpus, log = home / "corpus", home / "log"
    corpus.mkdir(parents=True, exist_ok=True)
    click.echo(f"{target}: fuzzing for {seconds} s; the log is {log}")
    command = [
        *(sys.executable, "-m", "fuzz.engine", target, str(corpus)),
        *(f"-max_total_time={seconds}", f"-timeout={timeout}", f"-max_len={MAX_INPUT}"),
        *(f"-artifact_prefix={home}/", "-print_final_stats=1"),
    ]
    with log.open("wb") as output:
        status = subprocess.run(command, stdout=output, stderr=output, check=False).returncode
    text = log.read_text(errors="replace")
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", text)
    if status or not done:
        click.echo("\n".join(line[:200] for line in text.splitlines()[-_LAST_LINES:]))
        saved = re.search(r"Test unit written to (.+)", text)
        hint = f"; see it again with: python -m fuzz {target} --replay {saved[1]}" if saved else ""
        raise click.ClickException(f"{target} failed{hint}")
    inputs = [each.read_bytes() for each in sorted(corpus.iterdir())]
    for module, (ran, lines) in reach(load(target), inputs).items():
        click.echo(f"  {len(ran):4} of {len(lines):4} lines  {module}")
    click.echo(
        f"{target}: {int(done[1]):,} executions, {int(done[2]):,} edges, "
        f"{len(inputs):,} inputs kept, no crash or hang"
    )


if __name__ == "__main__":
    main(prog_name="python -m fuzz")
