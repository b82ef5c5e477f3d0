"""Texts like the entries of registers and forms: names, dates, amounts and their separators.

No language model predicts them, so they teach the decoder to read each character instead of guessing a word.
"""

import random
import string
from collections.abc import Sequence

_MONTHS = (
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "January February March April May June July August September October November December",
    "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
)
_MONTH_WEIGHTS = (4, 4, 2, 1, 1)
_AMOUNT_TEMPLATES = (
    *("${}", "£{}", "{}€", "{} €", "¥{}", "{}¢", "{} fr.", "{}%", "n°{}", "N° {}", "No. {}", "#{}", "§ {}"),
    *("+{}", "{}=", "{}*", "({})"),
)
# Each distinct field is drawn separately: n and m are names, i an initial, d a date, x and y numbers.
_RECORD_TEMPLATES = (
    *("{n}", "{n} {m}", "{n}, {m}", "{N} {m}", "{n} ({m})", "{n}-{m}", "{i}. {n}", "{n} {i}.", "{n} & {m}"),
    *("{d}", "{d}", "{d}", "{n}, {d}", "{d} {n}", "{x} {n}", "{n} {x}", "{x} {y}", "{x}-{y}", "{x}–{y}"),
    *("{x}/{y}", "{x}, {y}", "{n}: {x}", "{n} — {m}", "{n} – {x}", "{n}; {m}", "{n} / {m}", "{x} rue {n}"),
    *("{x} {n} St.", "Mr. {n}", "Mrs. {n}", "Mme {n}", "Dr. {i}. {n}", "de {n}", "von {n}", "{e}"),
)
_FIELD_SEPARATORS = (" ", " ", ", ", ". ", " - ")


def generate_record(rng: random.Random, names: Sequence[str]) -> str:
    """Returns one or two random fields, with proper nouns from `names`."""
    fields = [_generate_field(rng, names) for _ in range(rng.choice((1, 1, 2)))]
    return rng.choice(_FIELD_SEPARATORS).join(fields)


def generate_number(rng: random.Random) -> str:
    """Returns a random year, amount or numeric date."""
    day, month, year = _sample_date(rng)
    amount, separator = rng.randrange(10 ** rng.randint(1, 6)), rng.choice("//.-")
    return rng.choice(
        [
            *[f"{year}", f"{amount}", f"{day}"] * 2,
            f"{day:02}{separator}{month:02}{separator}{year}",
            f"{day}{separator}{month}{separator}{year % 100:02}",
            f"{year}-{month:02}-{day:02}",
            f"{amount}{rng.choice(',.')}{year % 100:02}",
            f"{amount:,}".replace(",", rng.choice(",. '")),
            *(template.format(amount % 1000) for template in rng.sample(_AMOUNT_TEMPLATES, 2)),
        ]
    )


def _generate_field(rng: random.Random, names: Sequence[str]) -> str:
    first_name, second_name = rng.choices(names, k=2)
    return rng.choice(_RECORD_TEMPLATES).format(
        n=first_name,
        m=second_name,
        N=first_name.upper(),
        i=rng.choice(string.ascii_uppercase),
        d=_generate_written_date(rng),
        x=generate_number(rng),
        y=rng.randrange(200),
        e=f"{first_name[:6]}{rng.choice('._')}{second_name[:4]}@example.org".lower().replace(" ", ""),
    )


def _generate_written_date(rng: random.Random) -> str:
    day, month_number, year = _sample_date(rng)
    month = rng.choices(_MONTHS, _MONTH_WEIGHTS)[0].split()[month_number - 1]
    month = rng.choice([month, month, month.capitalize(), f"{month[:3].capitalize()}."])
    return rng.choice(
        [*[f"{day} {month} {year}"] * 3, f"{month} {day}, {year}", f"{day}. {month} {year}", f"{day} {month}"]
    )


def _sample_date(rng: random.Random) -> tuple[int, int, int]:
    return rng.randint(1, 31), rng.randint(1, 12), rng.randint(1600, 2040)
