"""Each container's real writer, for a dict of arrays that may be nested."""

import pickle
import shutil
import warnings

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import zarr


def tensors(node):
    if isinstance(node, dict):
        return {key: tensors(value) for key, value in node.items()}
    return torch.from_numpy(np.ascontiguousarray(node))


def paths(node, prefix=""):
    for key, value in node.items():
        yield from (
            paths(value, f"{prefix}{key}/") if isinstance(value, dict) else [(prefix + key, value)]
        )


def table(log):
    def column(values):
        return (
            pa.array(values)
            if values.ndim == 1
            else pa.ListArray.from_arrays(
                np.arange(len(values) + 1) * values.shape[1],
                column(values.reshape(-1, *values.shape[2:])),
            )
        )

    return pa.table({key: column(np.asarray(values)) for key, values in log.items()})


def _npz(save):
    def write(path, log):
        with path.open("wb") as file:
            save(file, **dict(paths(log)))

    return write


def _hdf5(path, log):
    with h5py.File(path, "w") as file:
        for key, values in paths(log):
            file.create_dataset(key, data=values, compression="gzip")


def _zarr(version, zipped=False):
    def write(path, log):
        with warnings.catch_warnings(action="ignore"):
            group = zarr.open_group(path, mode="w", zarr_format=version)
            for key, values in paths(log):
                group.create_array(key, data=values, chunks=(4, *values.shape[1:]))
        if zipped:
            archive = shutil.make_archive(path, "zip", path.parent, path.name)
            shutil.rmtree(path)
            shutil.move(archive, path)

    return write


WRITERS = {
    "pickle": lambda path, log: path.write_bytes(pickle.dumps(log)),
    "pickle of tensors": lambda path, log: path.write_bytes(pickle.dumps(tensors(log))),
    "npz": _npz(np.savez),
    "deflated npz": _npz(np.savez_compressed),
    "torch": lambda path, log: torch.save(tensors(log), path),
    "legacy torch": lambda path, log: torch.save(
        tensors(log), path, _use_new_zipfile_serialization=False
    ),
    "hdf5": _hdf5,
    "zarr 2": _zarr(2),
    "zarr 3": _zarr(3),
    "zipped zarr 2": _zarr(2, zipped=True),
    "zipped zarr 3": _zarr(3, zipped=True),
    "parquet": lambda path, log: pq.write_table(table(log), path, row_group_size=4),
}
