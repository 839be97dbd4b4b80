"""`fedboost report`: the page of one run, or several runs overlaid."""

from pathlib import Path

import click

from fedboost.base.errors import FedBoostError
from fedboost.cli.options import PATH


@click.command()
@click.argument("runs", type=PATH, nargs=-1, required=True)
@click.option(
    "--out",
    type=PATH,
    help="Page to write. Default: report.html, in the run's folder or, for several runs, here.",
)
@click.option("--figures", type=PATH, help="Folder to save the figures in, as SVG, PDF and PNG.")
@click.option("--overwrite", is_flag=True, help="Replace those files, if fedboost wrote them.")
def report(runs: tuple[Path, ...], out: Path | None, figures: Path | None, overwrite: bool) -> None:
    """Make the page of a run, or overlay several RUNS, with bands over seeds."""
    from fedboost.base.files import write_atomically
    from fedboost.base.ownership import Mark, refuse_foreign
    from fedboost.base.run_files import REPORT
    from fedboost.runs.report import plots
    from fedboost.runs.report.page import page_of
    from fedboost.runs.report.record import StoredRun

    distinct = {run.resolve(): run for run in runs}
    records = [StoredRun.load(folder) for folder in distinct.values()]
    page, drawings = page_of(records)
    own = runs[0] / REPORT if len(records) == 1 else None  # the run's own page is always renewed
    out = out or own or Path(REPORT)
    if out.is_dir():
        raise FedBoostError(f"--out: {out} is a folder; name a file, such as {out / REPORT}")
    refuse_foreign([out], Mark.PAGE)
    figure_files = plots.files_of(drawings, figures) if figures else []
    for path in (out, *figure_files):
        if path != own and path.exists() and not overwrite:
            raise FedBoostError(f"{path} exists; choose another or give --overwrite")
    if figures:
        plots.save(drawings, figures)
        click.echo(f"Figures: {figures}")
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, page)
    click.echo(f"Report: {out}")
