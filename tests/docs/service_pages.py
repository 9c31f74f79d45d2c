"""A service may describe its API and its messages in a README.md beside its code."""

from tests.manual import ROOT


def service_sections(heading):
    """The section with this heading, of each service's page that has one."""
    for path in sorted(ROOT.glob("peers/ringway/*/README.md")):
        _, found, rest = path.read_text().partition(f"\n## {heading}\n")
        if found:
            yield rest.split("\n## ")[0]
