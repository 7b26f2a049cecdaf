"""Which of SciPy's functions computes each row that is taken from there."""

# The rows for the results of each function that has several.
_RESULTS = {
    "airy": ("airy_ai", "airy_ai_prime", "airy_bi", "airy_bi_prime"),
    "fresnel": ("fresnel_s", "fresnel_c"),
    "shichi": ("sinh_integral", "cosh_integral"),
    "sici": ("sin_integral", "cos_integral"),
}


def rows_of(function: str) -> tuple[str, ...]:
    return _RESULTS[function]


def source_of(row: str) -> tuple[str, int | None]:
    """SciPy's name, and the position of the row's result if there are several."""
    for function, rows in _RESULTS.items():
        if row in rows:
            return function, rows.index(row)
    # Generated code reserves the name of each row, and users have variables called y0.
    return row.removeprefix("bessel_"), None
