"""Generates random cell text with the lengths, capitalization and punctuation of real tables."""

import string
from collections.abc import Callable
from random import Random

TextGenerator = Callable[[], str]

CURRENCIES = ("$", "$", "$", "€", "£")
_NOUNS = """age sex rate mean group control model score level time risk value type size dose index ratio area
    weight height cases patients treatment baseline outcome sample method gene protein activity response
    duration frequency temperature concentration characteristics population education income region country
    state year month net gross operating assets liabilities revenue expenses cash tax interest equity shares
    costs services current deferred other annual average estimated primary secondary high low public private
    employment production consumption energy water health household administration development name status
    category description number change error test use loss sales price unit male female""".split()  # noqa: SIM905
_FUNCTION_WORDS = ("of", "and", "in", "the", "for", "with", "to", "per", "by", "or", "from", "at", "a", "on")
_UNITS = (
    "(%)",
    "(n)",
    "(years)",
    "(mg/L)",
    "(95% CI)",
    "(SD)",
    "(kg)",
    "n (%)",
    "(in millions)",
    "(mm)",
    "%",
)
_HEADINGS = (
    "n",
    "N",
    "%",
    "p",
    "P value",
    "OR",
    "95% CI",
    "SD",
    "SE",
    "Mean",
    "No.",
    "HR",
    "Min",
    "Max",
    "r",
)
_MONTHS = ("January", "March", "April", "June", "July", "September", "October", "December")
_CATEGORY_SETS = (
    ("Yes", "No"),
    ("+", "-", "++"),
    ("M", "F"),
    ("X",),
    ("Low", "Medium", "Very high"),
    ("*", "NS"),
)
_MISSING_VALUES = ("-", "–", "—", "NA", "n/a", "ND", "..", "0")


def generate_word(rng: Random) -> str:
    if rng.random() < 0.7:
        return rng.choice(_NOUNS)
    syllables = (rng.choice("bcdfghlmnprstv") + rng.choice("aeeiou") for _ in range(rng.randint(1, 5)))
    return "".join(syllables) + rng.choice(["", "n", "s", "l", "te"])


def generate_phrase(rng: Random, max_words: int) -> str:
    """Returns a capitalized phrase of up to `max_words` words."""
    word_count = rng.randint(1, max_words)
    words = [
        rng.choice(_FUNCTION_WORDS)
        if 0 < index < word_count - 1 and rng.random() < 0.4
        else generate_word(rng)
        for index in range(word_count)
    ]
    if word_count > 4 and rng.random() < 0.5:
        words[rng.randrange(word_count - 1)] += rng.choice(",,;")
    return " ".join(words).capitalize()


def generate_code(rng: Random) -> str:
    return "".join(rng.choices(string.ascii_uppercase, k=rng.randint(1, 4))) + str(rng.randint(1, 99))


def generate_heading(rng: Random, max_words: int) -> str:
    if rng.random() < 0.25:
        return rng.choice(_HEADINGS)
    text = generate_phrase(rng, max_words)
    return text + rng.choice("  \n") + rng.choice(_UNITS) if rng.random() < 0.25 else text


def generate_period(rng: Random) -> str:
    prefix = rng.choice(["Year Ended ", "Years ended ", "Three Months Ended ", "As of ", ""])
    return f"{prefix}{rng.choice(_MONTHS)} {rng.choice([30, 31])},"


def generate_caption(rng: Random) -> str:
    prefix = rng.choice(["Table {}.", "Table {}:", "TABLE {}", "Table {}", "Exhibit {}", "", "The following"])
    label = prefix.format(rng.randint(1, 12))
    return f"{label} {generate_phrase(rng, 12)} {generate_phrase(rng, 14).lower()}".strip()


def generate_footnote(rng: Random) -> str:
    prefix = rng.choice(["Note:", "Source:", "*", "a", "(1)", f"{generate_code(rng)},", "* p < 0.05;", ""])
    return f"{prefix} {generate_phrase(rng, 10)} {generate_phrase(rng, 20).lower()}.".strip()


def create_label_generator(rng: Random, max_words: int) -> TextGenerator:
    """Returns a generator of the row labels of one column."""
    kind = rng.random()
    if kind < 0.08:
        return lambda: generate_code(rng)
    if kind < 0.18:
        counter = iter(range(rng.choice([1, 1, rng.randint(1950, 2020)]), 10_000))
        template = rng.choice(["{}", "{}", "{}.", generate_word(rng).capitalize() + " {}"])
        return lambda: template.format(next(counter))
    if kind < 0.25:
        return lambda: (
            f"{generate_phrase(rng, 1)} et al. {rng.choice(['[{}]', '(20{})']).format(rng.randint(10, 29))}"
        )
    unit_probability = rng.choice([0, 0, 0.3])
    return lambda: (
        generate_phrase(rng, max_words)
        + (f" {rng.choice(_UNITS)}" if rng.random() < unit_probability else "")
    )


def create_prose_generator(rng: Random) -> TextGenerator:
    """Returns a generator of the words, sentences or lists of one column."""
    max_words = rng.choice([1, 2, 3, 5, 8, 14, 28])
    if rng.random() < 0.12:
        bullet = rng.choice(["• ", "- ", ""])
        return lambda: "\n".join(
            bullet + generate_phrase(rng, min(max_words, 8)) for _ in range(rng.randint(1, 3))
        )
    return lambda: generate_phrase(rng, max_words)


def create_amount_generator(rng: Random) -> TextGenerator:
    """Returns a generator of the monetary amounts of one column."""
    digit_count, template = rng.randint(2, 7), rng.choice(["{:,.0f}"] * 4 + ["{:,.1f}", "{:,.2f}"])

    def generate_amount() -> str:
        text, kind = template.format(10 ** rng.uniform(max(digit_count - 3, 0), digit_count)), rng.random()
        return "—" if kind < 0.08 else f"({text})" if kind < 0.22 else text

    return generate_amount


def create_value_generator(rng: Random, genre: str) -> TextGenerator:
    """Returns a generator of the short values of one column."""
    if genre == "financial" and rng.random() < 0.85:
        return create_amount_generator(rng)
    kind = rng.random()
    if kind < 0.06:
        options = rng.choice(_CATEGORY_SETS)
        return lambda: rng.choice(options)
    if kind < 0.09:
        return lambda: generate_code(rng)
    if kind < 0.1:
        return lambda: "".join(rng.choices("ACGT", k=rng.randint(12, 26)))
    if kind < (0.12 if genre == "scientific" else 0.2):
        date_template = rng.choice(["{0} {3} {2}", "{3} {0}, {2}", "{2}-{1:02}-{0:02}", "{1}/{0}/{2}", "{2}"])
        return lambda: date_template.format(
            *map(rng.randint, (1, 1, 1950), (28, 12, 2030)), rng.choice(_MONTHS)
        )
    return _create_number_generator(rng, genre)


def _create_number_generator(rng: Random, genre: str) -> TextGenerator:
    templates = ["{}"] * 10 + ["{}%", "{} %"]
    if genre == "scientific":
        templates += [
            "{} ± {}",
            "{} ± {}",
            "{} ({})",
            "{} ({})",
            "{} ({}%)",
            "{} ({}–{})",
            "{} ({}, {})",
            "{}–{}",
        ]
        templates += ["{}\n({})", "{}\n({} - {})", "{} to {}", "({})", "{}/{}", "{} × 10-5", "[{}; {}]"]
    mixes_templates = rng.random() < 0.15
    default_template, missing_value = rng.choice(templates), rng.choice(_MISSING_VALUES)
    digit_count = rng.choice([0, 1, 2, 2, 3] if genre == "scientific" else [1, 2, 2, 3, 4, 5, 7])
    decimals = rng.choice([0, 0, 0, 1, 1, 2, 2, 3] if digit_count else [2, 3, 4])
    thousands_separator = rng.choice([",", ",", " ", ""])
    negative_probability, missing_probability = rng.choice([0, 0, 0.3]), rng.choice([0, 0, 0.05, 0.25])
    marker_probability = rng.choice([0, 0, 0, 0.2])

    def generate_number() -> str:
        text = f"{10 ** rng.uniform(digit_count - 2, digit_count):,.{decimals}f}".replace(
            ",", thousands_separator
        )
        return f"-{text}" if rng.random() < negative_probability else text

    def generate_value() -> str:
        if rng.random() < missing_probability:
            return missing_value
        template = rng.choice([default_template, "{}", "{} ({})"]) if mixes_templates else default_template
        if rng.random() < marker_probability:
            template = (
                rng.choice(["<{}", "< {}"])
                if digit_count == 0
                else template + rng.choice(["*", "**", " a", " *"])
            )
        return template.format(*(generate_number() for _ in range(template.count("{}"))))

    return generate_value
