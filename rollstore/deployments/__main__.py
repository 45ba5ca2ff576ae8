"""`python -m rollstore.deployments > prefect.yaml`."""

from argparse import ArgumentParser
from importlib.resources import files

parser = ArgumentParser("python -m rollstore.deployments", description="Print a prefect.yaml.")
parser.add_argument("--derive", action="store_true", help="add a deployment of the derive flow")
for name in ["prefect.yaml", "derive.yaml"] if parser.parse_args().derive else ["prefect.yaml"]:
    print(files("rollstore.deployments").joinpath(name).read_text(), end="")
