"""Run commands on small files that expand into large ones, under a memory limit of 2 GB."""

import resource
import zipfile
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import openpyxl
import pyarrow as pa
from commands import measure
from common import arguments, report
from pyarrow import parquet
from simulated import numbers

CAP = 2 * 2**30
PLAIN = numbers(1_000, 10, 0.1).to_csv(index=False)


def stray_cell(path: Path) -> None:
    """Write a tiny workbook with one more cell in the sheet's last row."""
    book = openpyxl.Workbook()
    sheet = book.active
    for row in (["a", "b"], [1, 2], [3, 4]):
        sheet.append(row)
    sheet["Z1048576"] = "x"
    book.save(path)


def repeated_value(path: Path) -> None:
    """Write a Parquet file that repeats one 1 MB string 20,000 times."""
    column = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["x" * 10**6])
    parquet.write_table(
        pa.table({"a": column}), path, compression="zstd", dictionary_pagesize_limit=10**7
    )


def swollen_model(path: Path) -> None:
    """Write a model file that unzips to 1 GB."""
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("schema.json", "w") as member,
    ):
        for _ in range(1_000):
            member.write(b" " * 10**6)


FILES: dict[str, Callable[[Path], object]] = {
    "plain.csv": lambda path: path.write_text(PLAIN),
    "padded to 16,384 columns.csv": lambda path: path.write_text(
        PLAIN.replace("\n", "," * 16_373 + "\n")
    ),
    "200,000 blank columns.csv": lambda path: path.write_text(
        "".join(f"{row}{',' * 200_000}\n" for row in ("a,b", "1,2", "3,4", "5,6"))
    ),
    "a 60 MB header.csv": lambda path: path.write_text("abcde," * 10**7 + "\n1\n"),
    "a stray cell at Z1048576.xlsx": stray_cell,
    "1 MB 20,000 times.parquet": repeated_value,
    "50,000,001 rows with CR.csv": lambda path: path.write_bytes(b"a,b\r" + b"1,2\r" * 50_000_001),
    "1 GB unpacked.skops": swollen_model,
    "params.yaml": lambda path: path.write_text("seed: " + "[" * 3_000 + "]" * 3_000),
}


def command_for(name: str) -> tuple[str, ...]:
    """Return the arguments of the command that reads the named file."""
    if name == "params.yaml":
        return ("run",)
    if name.endswith(".skops"):
        return ("predict", "plain.csv", "--model", name)
    return ("inspect", name)


if __name__ == "__main__":
    args = arguments(__doc__, data=False)
    costs = {}
    with TemporaryDirectory() as scratch:
        measure(Path(scratch), "rarefold", "init", "p", "--demo")
        for name, write in FILES.items():
            folder = Path(scratch, "p")
            write(folder / name)
            costs[name] = measure(
                folder,
                "rarefold",
                *command_for(name),
                check=False,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)),
            )._asdict()
    fields = ("seconds", "gigabytes", "status")
    report(
        {key: {name: cost[key] for name, cost in costs.items()} for key in fields},
        args.out,
        "limits",
    )
