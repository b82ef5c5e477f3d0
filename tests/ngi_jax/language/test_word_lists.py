import io

import openpyxl
import pytest

from ngi_jax.language.word_lists import parse_lines_or_counts, parse_word_list

EXPECTED_COUNTS = {"Martin": 1100, "de la Tour": 2, "Léger": 1}


@pytest.mark.parametrize(
    "text",
    [
        "Martin\nde la Tour\nLéger\n",
        "\ufeffMartin\r\n\r\n de la Tour \r\nLéger",
        "Martin\rde la Tour\rLéger\r",
        '"Martin"\n"de la Tour"\n"Léger"\n',
        "Martin;;\n;;\nde la Tour;;\nLéger;;\n",
        "Martin,\nde la Tour,\nLéger,\n",
        "Surnames of 1926\n\nText\nMartin\nde la Tour\nLéger\n",
        "town;text\nParis;Martin\nLyon;de la Tour\nNice;Léger\n",
        "Surname\nMartin\nde la Tour\nLéger\n",
        "id,name\n1,Martin\n2,de la Tour\n3,Léger\n",
        "N°;Nom\n7;Martin\n3;de la Tour\n9;Léger\n",
        "name,year\nMartin,1926\nde la Tour,1931\nLéger,1926\n",
        "text,births\nMartin,7\nde la Tour,3\nLéger,9\n",
        "Census\nname,sex\nMartin,M\nde la Tour,F\nLéger,F\n",
        '"","name","share"\n"1","Martin",0.002\n"2","de la Tour",0.01\n"3","Léger",1e-05\n',
        ",0\n0,Martin\n1,de la Tour\n2,Léger\n",
        ",ville\n5,Martin\n1,de la Tour\n2,Léger\n",
        "id,ville\n5,Martin\n1,de la Tour\n2,Léger\n",
        "1,Martin\n2,de la Tour\n3,Léger\n",
        "17\tMartin\n20\tde la Tour\n93\tLéger\n",
        "1. Martin\n2. de la Tour\n3. Léger\n",
        "| id | name |\n|---|---|\n| 1 | Martin |\n| 2 | de la Tour |\n| 3 | Léger |\n",
        "M a r t i n\nd e <space> l a <space> T o u r\nL é g e r\n",
        "<s> M a r t i n </s>\n<s> d e | l a | T o u r </s>\n<s> L é g e r </s>\n",
        "M a r t i n\nd e   l a   T o u r\nL é g e r\n",
        "▁Mar tin\n▁de ▁la ▁Tour\n▁Lé ger\n",
    ],
)
def test_plain_lists(text):
    assert parse_word_list(text.encode()) == dict.fromkeys(EXPECTED_COUNTS, 1)


@pytest.mark.parametrize(
    "text",
    [
        "text\tcount\nMartin\t1100\nde la Tour\t2\nLéger\t1\n",
        "Census;\n;\nCOUNT;Text\n1\u202f100;Martin\n2,0;de la Tour\n1;Léger\n",
        '"text","count"\n"Martin","1000"\n"de la Tour",2\nLéger,1\nMartin,100\n',
        "Martin\t1100\nde la Tour\t2\nLéger\t1\n",
        "Nom;Nombre\nMartin;1100\nde la Tour;2\nLéger;1\n",
        "text,count\nMartin,1.1e+03\nde la Tour,2\nLéger,\nnever,0\n",
        "text;count\nMartin;1100\nde la Tour;2\nLéger;1\nTotal;1103\n",
        "Martin\t1100\nde la Tour\t2\nLéger\n",
        "text,freq\nMartin,1100\nde la Tour,2\nLéger,1\n",
        "count,name\n2,de la Tour\n1100,Martin\n1,Léger\n",
        "ville;naissances\nMartin;1100\nde la Tour;2\nLéger;1\n",
        ",name,sex,count\n0,Martin,M,1100\n1,de la Tour,F,2\n2,Léger,F,1\n",
        "rank,ville,count\n1,Martin,1100\n2,de la Tour,2\n3,Léger,1\n",
        "1100,Martin\n2,de la Tour\n1,Léger\n",
        "1,Martin,1100\n2,de la Tour,2\n3,Léger,1\n",
        "      4 \n      2 de la Tour\n      1 Léger\n   1100 Martin\n",
        "   2 de la Tour\n   1 Léger\n1100 Martin\n",
        "1100 Martin\n2 de la Tour\n1 Léger\n",
        "Martin 1100\nde la Tour 2\nLéger 1\n",
        "Martin, 1100\nde la Tour, 2\nLéger, 1\n",
        "text count\nde la Tour 2\nMartin 1100\nLéger 1\n",
        "name,n\nMartin,1100\nde la Tour,2\nLéger,1\n",
    ],
)
def test_lists_with_counts(text):
    assert parse_word_list(text.encode()) == EXPECTED_COUNTS


@pytest.mark.parametrize(
    "entries",
    [
        ["Martin, Jean", "Petit, Anne"],
        ["12,50", "3,75"],
        ["NA", "null", 'Jean dit "Petit"'],
        ["a; b", "c", "d"],
        ["Tafel", "Tag", "Text", "Tier"],
        ["Martin, Jean", "Name, Anne", "Petit, Paul"],
        ["12 rue Haute", "7 place du Marché", "3 rue Basse"],
        ["1 mai", "2 mai", "3 mai"],
        ["3 mai 1926", "2 juin 1925", "1 mars 1924"],
        ["J P", "A M", "J B L"],
        ["1,200,000", "3,450,100"],
        ["1926", "1931", "1936"],
    ],
)
def test_punctuation_in_entries_is_text(entries):
    assert list(parse_word_list("\n".join(entries).encode())) == entries


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Martin;Jean\nPetit;Anne\n", "has columns"),
        (b"text,count\nMartin,1.234\n", "line 2: the count '1.234'"),
        (b"text,count\nMartin, Jean,3\n", "line 2 has 3 cells"),
        ("Martin\nLéger".encode("latin-1"), "line 2 is not UTF-8"),
        (b"Martin;\nPetit;2\nRobert;\nDurand;3\n", "line 1 may be a title"),
        (b"\n \n", "no entries"),
        (b"first name,last name\nJean,Martin\n", r"columns \('first name', 'last name'\)"),
        (b"MARTIN,M,Fr\nPETIT,F,Fr\n", r"columns \('MARTIN', 'M', 'Fr'\)"),
        (b"5,Martin\n9,Petit\n2,Robert\n", "has columns"),
        (b"Martin 5\nPetit 9\nRobert 2\n", "may be a count or part of the entry"),
        (b"text,count\nMartin," + b"9" * 400, "line 2: the count has 400 digits"),
        (b'["Martin", "Petit"]', "is JSON"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "Office file"),
        (b"PK\x03\x04xl/workbook.xml", "workbook cannot be read"),
    ],
)
def test_ambiguous_or_invalid_content_is_rejected(content, message):
    with pytest.raises(ValueError, match=message):
        parse_word_list(content)


def test_an_entry_that_equals_a_heading_is_not_a_header():
    assert parse_word_list(b"name,9\nthe,7\ntext,3\nof,2\n") == {"name": 9, "the": 7, "text": 3, "of": 2}


def test_a_text_header_keeps_numbers_in_the_entries():
    assert list(parse_word_list(b"text\nLot 5\nRue 3\nBox 1\n")) == ["Lot 5", "Rue 3", "Box 1"]


def test_an_unused_numeric_column_is_logged(caplog):
    parse_word_list(b"id,text,births\n1,Martin,7\n2,Petit,3\n")
    assert "(numeric: 'births')" in caplog.text


@pytest.mark.parametrize("header", [b"", b"text\n"])
def test_a_plain_list_is_not_split(header):
    assert parse_lines_or_counts(header + b"Martin\nPetit\n") == "Martin\nPetit"


def encode_workbook(**sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("header", [[], [["text", "count"]], [["Census"], [], ["Nom", "Nombre"]]])
def test_a_workbook_with_counts(header):
    assert parse_word_list(encode_workbook(names=[*header, *EXPECTED_COUNTS.items()])) == EXPECTED_COUNTS


def test_a_workbook_with_one_column():
    entries = ["Martin,Jean", 'Petit;"Anne"', "a;b"]
    assert list(parse_word_list(encode_workbook(names=[[None, entry] for entry in entries]))) == entries


def test_ambiguous_or_invalid_workbooks_are_rejected():
    with pytest.raises(ValueError, match=r"2 sheets \(men, women\)"):
        parse_word_list(encode_workbook(men=[["Jean"]], women=[["Anne"]]))
    with pytest.raises(ValueError, match="row 2 has the error value #N/A"):
        parse_word_list(encode_workbook(names=[["Jean"], ["#N/A"]]))
