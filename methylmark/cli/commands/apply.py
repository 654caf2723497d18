from pathlib import Path
from typing import Any

import click

import methylmark as mm
from methylmark.cli import options, scoring_options


@click.command("apply")
@click.argument("panel")
@scoring_options.files
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The table.  [default: print it]")
@scoring_options.reading
@scoring_options.scorer
@scoring_options.other_workflows
def command(panel: str, files: tuple[Path, ...], out: Path | None, **settings: Any) -> None:
    """Score new samples with a frozen panel.

    PANEL is a panel's file, or one that ships: prkcb, klrg2 or prkcb-klrg2. Count files and reads are taken as plasma
    unless --specimen says tissue. A no_call is a result; the exit status is 1 if a file could not be scored.
    """
    inputs = [*files, Path(panel), *(value for value in settings.values() if isinstance(value, Path))]
    if out and any(path.resolve() in out.resolve().parents for path in files):
        raise click.UsageError(f"--out {out} lies in a folder of inputs, and would become one. Name a file outside it.")
    if out and out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise click.UsageError(f"--out would overwrite the input {out}. Name another file.")
    scores = mm.apply(panel, files, **options.given(settings))
    calls = ", ".join(f"{count} {call}" for call, count in scores["call"].value_counts().items())
    if out:
        mm.io.write_table(scores, out)
        click.echo(f"{calls}. Scores: {out}")
    else:
        click.echo(scores.to_string(index=False, na_rep="", float_format="{:.4g}".format))
    if failed := scores.attrs["failed"]:
        raise click.ClickException(f"{len(failed)} of the files could not be scored: {', '.join(failed)}.")
