"""The formats that tabular does not read: how each is recognised, and what to do with it."""

from __future__ import annotations

import re

_PANDAS = "read it with pandas.{}, and pass that to tb.from_pandas"
_ARROW = "read it with {}, and pass that to tb.from_arrow"
_ARRAY = "read it with {}, and pass the array to tb.tensor"
_R = "save it in R with arrow::write_parquet"
_IMAGE = "read it with format='files', and decode its bytes with .image.decode"
_UNPACK = "unpack it first"

#: What a file is, how it starts, the suffixes that tell it if it is not text, and what to do.
OTHER_FORMATS: list[tuple[str, bytes, str, str]] = [
    ("a Git LFS pointer", rb"version https://git-lfs", "", "fetch the data with `git lfs pull`"),
    ("a web page", rb"(?i)\s*<(!doctype html|html)", "", "did a download fail?"),
    ("a SAS data set", rb"\0{12}\xc2\xea\x81\x60", ".sas7bdat", _PANDAS.format("read_sas")),
    ("a SAS transport file", rb"HEADER RECORD\*{7}LIB", ".xpt", _PANDAS.format("read_sas")),
    ("an SPSS file", rb"\$FL[23]@\(#\)", ".sav .zsav", _PANDAS.format("read_spss")),
    ("a Stata file", rb"<stata_dta>", ".dta", _PANDAS.format("read_stata")),
    ("R's RDS", rb"X\n\0\0\0[\2\3]", ".rds", _R),
    ("an R workspace (RData)", rb"RD[XAB][23]\n[XAB]\n", ".rda .rdata", _R),
    ("a MATLAB file of version 4, or a damaged one", b"", ".mat", "save it again with -v7"),
    ("a FITS file", rb"SIMPLE  = {20}[TF]", ".fits .fit", _ARRAY.format("astropy.io.fits")),
    (
        "a GRIB file",
        rb"GRIB.{3}[\1\2]",
        ".grib .grb .grib2 .grb2",
        "save it as netCDF with xarray and cfgrib",
    ),
    ("an HDF4 file", rb"\x0e\x03\x13\x01", ".h4 .hdf4", "convert it with h4toh5"),
    ("a ROOT file", rb"root\0", ".root", "convert it with uproot and awkward.to_parquet"),
    ("an ORC file", rb"ORC(?=.{0,16}[\0-\x08\x0e-\x1f])", ".orc", _ARROW.format("pyarrow.orc")),
    ("an Avro file", rb"Obj\x01", ".avro", _ARROW.format("polars.read_avro")),
    ("a Feather file of version 1", rb"FEA1.*\0", "", "save it again as version 2"),
    ("an SQLite database", rb"SQLite format 3\0", "", _PANDAS.format("read_sql")),
    ("a DuckDB database", rb".{8}DUCK.{4}\0", ".duckdb", _ARROW.format("duckdb's query")),
    (
        "a Python pickle, which is never loaded because that runs code",
        rb"\x80[\x02-\x05].*\0",
        ".pkl .pickle .joblib",
        "if you trust it, load it yourself and save it as Parquet or safetensors",
    ),
    ("a TIFF image", rb"II[*+]\0|MM\0[*+]", ".tif .tiff", _IMAGE),
    ("a PNG or JPEG image", rb"\x89PNG\r\n|\xff\xd8\xff", "", _IMAGE),
    ("a WebP image", rb"RIFF.{4}WEBP", "", _IMAGE),
    ("a DICOM image", rb"[^\n]{128}DICM\x02\0", ".dcm", _ARRAY.format("pydicom")),
    ("a NIfTI image", rb".{344}n[+i]1\0", ".nii", _ARRAY.format("nibabel")),
    ("a shapefile", rb"\0\0\x27\x0a\0{20}", ".shp .dbf", "convert it to GeoParquet with ogr2ogr"),
    ("a PDF document", rb"%PDF-", "", "extract its tables with a tool such as pdfplumber"),
    ("a tar archive, with a damaged header", rb".{257}ustar[\0 ]", "", "fetch it again"),
    ("a 7-Zip or RAR archive", rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07", "", _UNPACK),
    ("compressed with LZ4", rb"\x04\x22\x4d\x18", "", "decompress it first"),
]


def by_magic(head: bytes) -> str | None:
    """Why a file that starts so is refused, if it is known to be none of ours."""
    for what, start, _, advice in OTHER_FORMATS:
        if start and re.match(start, head[:512], re.DOTALL):
            return f"it is {what}; {advice}"
    return None


def by_name(name: str) -> str | None:
    """The same for a file that is not text and whose start says nothing."""
    for what, _, suffixes, advice in OTHER_FORMATS:
        if name.lower().endswith(tuple(suffixes.split())):
            return f"by its name it is {what}; {advice}"
    return None
