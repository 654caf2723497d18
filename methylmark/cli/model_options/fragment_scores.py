import click

from methylmark.cli.options import EXISTING_FILE, combined

options = combined(
    click.option("--healthy", multiple=True, help="pcm: the label of the copy-number baseline.  [default: controls]"),
    click.option("--drivers", type=EXISTING_FILE, help="pcm: a table of oncogenes and tumour suppressors."),
    click.option("--ca19-9", "ca19_9", help="pcm: the column with CA19-9 in U/mL, for a combined panel."),
    click.option("--score", type=click.Choice(["pcm", "logistic"]), help="pcm: the panel's score.  [default: pcm]"),
    click.option("--gene-sets", type=EXISTING_FILE, help="pcm, pcp: a GMT file, for enrichment of footprint genes."),
    click.option("--time", multiple=True, help="pcp: the column with follow-up time. Repeat it for each endpoint."),
    click.option("--event", multiple=True, help="pcp: the column that says whether that time ended in an event."),
    click.option("--horizon", type=float, help="pcp: an event by this time is high risk.  [default: 365]"),
    click.option("--covariate", "covariates", multiple=True, help="pcp: a column for the Cox model."),
)
