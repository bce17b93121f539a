"""Files in and out: text dialects, dates, Parquet and NPZ, atomic writes."""
