"""Read a file to fit on: its target, and the columns worth using."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uqreg.design.formula import split_formula
from uqreg.design.known import ROLES
from uqreg.errors import UqregError, check_choice, listing
from uqreg.tables.cells import ColumnFormat
from uqreg.tables.files import Dialect, header_key, match_names, read_file, read_header

_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|key|no|nr|number|#)\.?|index|idx|obs|row(.?names?|.?id)?)"
    r"|Unnamed: \d+|.*[a-z](Id|ID)"
)
_LEAST_TIMES = 6  # for later ones to be held out


class TrainingFile(NamedTuple):
    """The rows, with the target among their columns, and how each column was read."""

    frame: pd.DataFrame
    target: str
    formats: dict[str, ColumnFormat]
    dependence: dict[str, str]  # "groups" and "time" to their columns, where the rows have them


def read_training_file(
    path: Path,
    dialect: Dialect,
    target: str | None,
    options: Mapping[str, Any],
    drop: Sequence[str],
    dependence: Mapping[str, str],
    say: Callable[[str], None],
) -> TrainingFile:
    """Read the columns that the options need, spelled as the options spell them."""
    formula = options.get("formula")
    response = None if formula is None else split_formula(formula)[0]
    if (
        response is not None
        and target is not None
        and header_key(target) != header_key(response.name)
    ):
        raise UqregError(f"--target is {target!r} but the formula predicts {response.name!r}.")
    if (target := response.name if response else target) is None:
        raise UqregError("Name the column to predict with --target, or in --formula.")

    texts = " ".join(str(options.get(key) or "") for key in ("formula", "noise_formula"))
    words = [a or b for a, b in re.findall(r"`([^`]*)`|([^\W\d][\w.]*+)(?!\s*\()", texts)]
    roles = [name for role in ROLES if isinstance(name := options.get(role), str)]
    given = {option: name for option, name in dependence.items() if name.casefold() != "none"}
    roles += given.values()
    header = read_header(path, dialect)
    spelled = match_names([target, *words, *roles, *drop], header)
    header = [spelled.get(name, name) for name in header]
    for name in (target, *drop, *given.values()):
        check_choice("column", name, header)

    named = {target, *words, *roles}
    takes_all = formula is None or re.search(r"(?<![\w`])\.(?![\w`])", formula)
    wanted = [n for n in header if n in named or (takes_all and n not in drop)]
    doubtful = [n for n in wanted if n not in named and _IDENTIFIER.fullmatch(n)]
    formats = {n: ColumnFormat("label") if n in doubtful else None for n in wanted}
    frame, found = read_file(path, dialect, formats)
    if (unlabelled := frame[target].isna()).all():
        raise UqregError(f"No row has a value of {target!r}.")
    if unlabelled.any():
        say(without_target(int(unlabelled.sum()), target))

    identifiers = [
        n for n in wanted if n not in named and _identifies(frame[n], found[n], n in doubtful)
    ]
    numbers = [n for n in wanted if n not in (*named, *identifiers) and found[n].kind == "number"]
    codes = [n for n in numbers if _is_code(frame[n], frame[target])]
    if len(wanted) - len(identifiers) - len(codes) > 1:  # or a dose from 1 to 30 would go
        identifiers += codes
    if identifiers:
        say(
            f"Leaving aside {listing(identifiers)}: an identifier, with a new value on each row. "
            f"To keep one, name it in --formula."
        )
    if kept := [n for n in doubtful if n not in identifiers]:
        # A repeating code is a category; a word such as "number" may just as well head a count.
        again = [n for n in kept if not re.search(r"(?i)id$|key$", n)]
        if again:
            values, formats_again = read_file(path, dialect, dict.fromkeys(again))
            frame, found = frame.assign(**values), found | formats_again
    margins = [n for n in doubtful if n.startswith("Unnamed: ") and frame[n].isna().all()]
    used = [name for name in wanted if name not in identifiers + margins]
    dates = [n for n in used if found[n].kind == "date" and n not in (target, *roles)]
    frame = frame[~unlabelled]
    if not dependence and (time := _time_among(frame[dates])):
        say(f"Taking {time!r} as the time; --time none scores on shuffled rows instead.")
        given = {"time": time}
    return TrainingFile(frame[used], target, {name: found[name] for name in used}, given)


def without_target(count: int, target: str) -> str:
    """Say how many rows have nothing to learn from or to score."""
    rows = "1 row that has" if count == 1 else f"{count:,} rows that have"
    return f"Leaving aside {rows} no value of {target!r}."


def _time_among(dates: pd.DataFrame) -> str | None:
    """Find the complete column of dates that best follows the order of the rows."""
    usable = dates.loc[:, dates.notna().all() & (dates.nunique() >= _LEAST_TIMES)]
    order = usable.rank().corrwith(pd.Series(range(len(dates)), dates.index)).abs()
    return str(order.idxmax()) if len(order) else None


def _is_code(column: pd.Series, target: pd.Series) -> bool:
    """Tell whether whole numbers count the rows, or are long codes such as parcel numbers."""
    values = pd.to_numeric(column, errors="coerce").dropna().astype(float)
    if len(values) < 20 or (values % 1).any() or column.nunique() < 0.98 * len(values):
        return False
    if values.max() - values.min() < 1.5 * len(values):
        return not values.between(1_500, 2_200).all()  # those are years
    # A quantity this large seldom keeps to one number of digits, unless it is a Unix time.
    digits = np.floor(np.log10(values.clip(1))) + 1
    is_time = any(values.between(0.9 * unit, 2.2 * unit).all() for unit in (1e9, 1e12))
    if digits.median() < 8 or (digits == digits.median()).mean() < 0.8 or is_time:
        return False
    return not abs(values.rank().corr(target.rank())) > 0.5


def _identifies(column: pd.Series, format_: ColumnFormat, by_name: bool) -> bool:
    present = column.dropna()
    if not (by_name or format_.kind == "label") or len(present) < max(len(column) / 2, 3):
        return False
    return present.nunique() >= (0.9 if by_name or len(present) >= 20 else 1.0) * len(present)
