"""`python -m rollstore.deployments > prefect.yaml`."""

from importlib.resources import files

print(files("rollstore.deployments").joinpath("prefect.yaml").read_text(), end="")
