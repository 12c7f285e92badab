import datetime
import json

import openpyxl
import pandas as pd
import pytest
from tiny import SHARED_DATA, needs_shared

from lesion import LesionError
from lesion.items import file_text
from lesion.items.options import ItemOptions
from lesion.items.reading import read_items

ROWS = [("The café’s keys, all old,", "are", "is"), ("NA", "null", "007"), ("So", "'tis", "=1+1")]


def read_pairs(source, **options):
    (items,) = read_items(source, ItemOptions.of(**options)).values()
    return items


def texts(source, **options):
    return [(pair.prompt, pair.good, pair.bad) for pair in read_pairs(source, **options)]


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if isinstance(cell.value, str)):
            cell.data_type = "s"
    book.save(path)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", [",", ", ", ";", "\t"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_way_of_saving_gives_the_same_items(tmp_path, encoding, separator, newline):
    rows = [["My items"], [], ["Prompt", "GOOD ", "bad"], *([f'"{p}"', g, b] for p, g, b in ROWS)]
    text = newline.join(separator.join(row) for row in [*rows, ["", "", ""], []])
    (tmp_path / "items.csv").write_bytes(text.encode(encoding))
    assert texts(tmp_path / "items.csv") == ROWS


@pytest.mark.parametrize("word", ["Ж", "Гугу Зибуне", "→ ¬Y", "£5 … “so”", "犬が走る", "jäääär"])
def test_valid_utf_8_is_never_taken_for_another_encoding(tmp_path, word):
    (tmp_path / "a.txt").write_text(text := f"{word} and so on\n" * 3, "utf-8")
    assert file_text.read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "Гугу Зибуне"),
        ("cp1253", "Μια βαρετή ταινία"),
        ("cp1255", "סרט משעמם מאוד"),
        ("cp1256", "فيلم ممل جدا"),
        ("cp874", "หนังน่าเบื่อมาก"),
        ("gbk", "这部电影很好看"),
        (
            "big5",
            "這部電影的故事非常精彩。我們今天下午去公園散步。他昨天買了三本新書。天氣預報說明天會下雨。這家餐廳的服務不太好",
        ),
        ("cp932", "とてもつまらない映画でした"),
        ("cp949", "정말 지루한 영화였습니다"),
    ],
)
def test_another_script_is_read_from_utf_8_and_refused_from_its_own_code_page(
    tmp_path, encoding, words
):
    text = f"text,label\n{words},1\nDull film,0\nNever again,0\n"
    (tmp_path / "a.csv").write_text(text, "utf-8")
    assert read_pairs(tmp_path / "a.csv")[0].texts == (words,)
    (tmp_path / "a.csv").write_text(text, encoding)
    with pytest.raises(LesionError, match="save it as UTF-8"):
        read_pairs(tmp_path / "a.csv")


@pytest.mark.parametrize("words", ["Jäääär on öö", "«¡¿Él?!»—Ñu…", "„Öl“—»Übel« ½×¼ ······"])
def test_western_text_with_many_accents_and_signs_is_read_from_windows_1252(tmp_path, words):
    (tmp_path / "a.csv").write_text(f"text,label\n{words},1\nDull film,0\nNo,0\n", "cp1252")
    assert read_pairs(tmp_path / "a.csv")[0].texts == (words,)


def test_workbooks_and_json_lines(tmp_path):
    sheet = [["Title"], [], ["prompt", "good", "bad"], *ROWS, ["Two and two make", 4, 5.5]]
    expected = [*ROWS, ("Two and two make", "4", "5.5")]
    assert texts(workbook(tmp_path / "a.XLSX", [["notes"]], sheet)) == expected
    lines = [
        json.dumps(dict(zip(["Prompt", "good", "bad"], row, strict=True))) for row in sheet[3:]
    ]
    (tmp_path / "a.jsonl").write_text("\n\n".join(lines))
    assert texts(tmp_path / "a.jsonl") == expected


def test_quotation_marks_typed_into_a_tsv_are_text(tmp_path):
    (tmp_path / "a.tsv").write_text('prompt\tgood\tbad\n"Stop," the men\tsay\tsays\n')
    assert texts(tmp_path / "a.tsv") == [('"Stop," the men', "say", "says")]


def test_blimp_uses_one_prefix_fields_where_a_row_has_them(tmp_path):
    whole = {"sentence_good": "Dogs run off.", "sentence_bad": "Dogs runs off."}
    parts = {
        "one_prefix_prefix": "Dogs",
        "one_prefix_word_good": "run",
        "one_prefix_word_bad": "runs",
    }
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(whole | parts)}\n{json.dumps(whole)}")
    assert texts(tmp_path / "a.jsonl") == [("Dogs", "run", "runs"), ("", *whole.values())]


def test_the_group_is_the_column_else_the_prompt_else_the_item(tmp_path):
    def groups(text):
        (tmp_path / "a.csv").write_text(text)
        return [pair.group for pair in read_pairs(tmp_path / "a.csv")]

    assert groups("prompt,good,bad,group\np,a,b,g\np,a,b,") == ["g", "p"]
    assert groups("good,bad\na,b\nb,a") == ["a / b", "a / b"]
    two = "good_prompt,bad_prompt,continuation\nOnly,Even,a\nOnly,Even,b\nEven,Only,b"
    assert groups(two) == ["Even / Only / a", "Even / Only / b", "Even / Only / b"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "good,bad\n,\n", "no items"),
        ("a.csv", "text;right\nx;y", r"needs the columns \['good', 'bad'\].*\['text', 'right'\]"),
        ("a.csv", "good,bad,\na,b\na,b,c", "line 3: 3 cells under 2 columns"),
        ("a.csv", "prompt,good,bad,group\na,b,c", "line 2: 3 cells under 4 columns"),
        ("a.csv", 'good,bad\n"a\nb",c\nd, ', "line 4: the column 'bad' is empty"),
        ("a.csv", 'good,bad\na,b\n"c,d\ne,f', "line 3: .*quot"),
        ("a.csv", "good,bad,Good\na,b,c", "two columns are named 'good'"),
        ("a.jsonl", '{"good": "a", "bad": "b"}\n{"good": "a"', "line 2: expected one JSON object"),
        ("a.jsonl", '{"good": "a", "other": "b"}', "line 1: needs the columns"),
        ("a.jsonl", '{"good": ["a"], "bad": "b"}', "line 1: column 'good' holds the list"),
        pytest.param("a.jsonl", '{}\n{"good": ' + "[" * 10**5, "line 2: nested too", id="deep"),
        ("a.jsonl", '{"good": "a", "bad": "b", "good": "c"}', "'good' has two values"),
        ("a.json", '{"train": [{"good": "a"}], "test": [{}]}', r"\['train', 'test'\].*rows=KEY"),
        ("a.json", '```json\n[{"good": "a", "bad": "b"}]\n```', "line 1: a Markdown fence"),
        ("a.json", '[{"good": "a", "bad": "b"},\n]', "no trailing comma"),
        ("a.jsonl", '{"good": "a", "bad": "b",}\n{}', "line 1: .*no trailing comma"),
        ("a.json", '[{"good": "a", // right\n"bad": "b"}]', "line 1: JSON has no comments"),
        ("a.jsonl", '{"good": "a", "bad": "b"}\n# more', "line 2: JSON has no comments"),
        ("a.json", "[{'good': 'a', 'bad': 'b'}]", "double quotes"),
        ("a.csv", "```csv\ngood,bad\na,b\n```", "line 4: a Markdown fence"),
        ("a.csv.gz", "good,bad", "not a gzip file"),
        ("a.csv", "sentence,label\nDogs run.,1", "is_good=label.*text=sentence"),
        ("a.xlsx", "good,bad", "not a workbook"),
        ("a.csv", "Good Prompt,Bad Prompt\na,b", r"\['good_prompt', 'bad_prompt', 'continuation'"),
        ("a.parquet", "good,bad", "not a Parquet file"),
        ("a.json", '[{"good": "a", "bad": "b"},\n 3]', "item 2: expected a mapping"),
        ("a.jsonl", '{"good": "a", "bad": "b", "group": "\\ud83d"}', "line 1: .*half a character"),
        ("a.jsonl", '{"good": "a", "bad": NaN}', "line 1: the column 'bad' is empty"),
        ("a.csv", "s1,s2\na,b", r"has \['s1', 's2'\].*--columns good=COLUMN,bad=COLUMN"),
        ("a.jsonl", '{"id": 1, "s": {"x": "a", "y": "b"}}', r"has \['id', 's.x', 's.y'\]"),
    ],
)
def test_a_malformed_file_is_refused_with_its_place(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(LesionError, match=f"{name}.*({cause})"):
        read_pairs(tmp_path / name)


def test_ambiguous_workbooks_and_huge_files_are_refused(tmp_path, monkeypatch):
    sheet = [["good", "bad"], ["a", datetime.date(2020, 3, 1)]]
    with pytest.raises(LesionError, match="row 2: column 'bad' holds the date"):
        read_pairs(workbook(tmp_path / "a.xlsx", sheet))
    with pytest.raises(LesionError, match="all hold items"):
        read_pairs(workbook(tmp_path / "a.xlsx", sheet, sheet))
    monkeypatch.setattr(file_text, "MAX_BYTES", 10)
    with pytest.raises(LesionError, match="larger than the limit"):
        read_pairs(tmp_path / "a.xlsx")


def test_tables_in_memory_parquet_and_json_arrays_equal_the_csv(tmp_path):
    csv = tmp_path / "a.csv"
    csv.write_text("prompt,good,bad,group\nDogs,run,runs,7\nThe dog,runs,run,\nTwo,2,3,8\n")
    table = pd.read_csv(csv)
    table.to_parquet(tmp_path / "a.parquet")
    table.convert_dtypes().to_json(tmp_path / "a.json", orient="records", indent=2)
    nullable = table.convert_dtypes()
    sources = [table, nullable, table.to_dict("records"), [row for _, row in nullable.iterrows()]]
    sources[-1] = map(dict, sources[-1])  # These hold pandas' own NA.
    for source in [*sources, tmp_path / "a.parquet", str(tmp_path / "a.json")]:
        found = [(item.texts, item.group) for item in read_pairs(source)]
        assert found == [(item.texts, item.group) for item in read_pairs(csv)]


def test_columns_may_be_renamed_swapped_nested_or_dropped(tmp_path):
    csv, lines = tmp_path / "a.csv", tmp_path / "a.jsonl"
    csv.write_text("Title\n;Sent More;sent_less;prompt\n0;a, b;c;p\n")
    assert texts(csv, columns="good=sent more, bad=SENT_LESS") == [("p", "a, b", "c")]
    assert texts(csv, columns="good=sent more,bad=sent_less,prompt=") == [("", "a, b", "c")]
    lines.write_text('{"Q": {"Stem": "p"}, "ends": ["a", "b"], "good": "x", "bad": "y"}')
    assert texts(lines, columns="prompt=q.stem,good=ends.1,bad=ends.0") == [("p", "b", "a")]
    assert texts(lines, columns={"good": "bad", "bad": "good", "prompt": ""}) == [("", "y", "x")]
    for path in (csv, lines):
        with pytest.raises(LesionError, match=r"needs the columns \['nope'\], but has"):
            texts(path, columns="group=nope")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": "sent_more=good"}, "'sent_more' is not one of our columns"),
        ({"columns": "good"}, "as in good=A,bad=B"),
        ({"columns": "good=a,good=b"}, "given twice"),
        ({"system": "Be brief."}, "goes with --chat"),
        ({"normalise": "words"}, "normalise: .*'tokens'"),
        ({"prompt": "Q: {question"}, "type it twice"),
        ({"prompt": "{question:>999}"}, "only a column's name"),
        ({"prompt": "question"}, "names no column"),
        ({"items": 0}, "items: "),
    ],
)
def test_mistaken_options_are_named(options, cause):
    with pytest.raises(LesionError, match=cause):
        ItemOptions.of(**options)


def test_a_long_cell_and_the_space_within_a_cell_are_kept(tmp_path):
    (tmp_path / "a.csv").write_text(f'prompt,good,bad\n"Q: \nA:\n",{"x" * 140_000},"b" \n')
    (item,) = read_pairs(tmp_path / "a.csv")
    assert (item.prompts[0], len(item.good), item.bad) == ("Q: \nA:\n", 140_000, "b")


@needs_shared
def test_the_files_as_people_saved_them():
    folder = SHARED_DATA / "as-saved"
    refused = {
        "refuse-ragged.csv": "line 3: 4 cells under 3 columns",
        "refuse-empty-cell.csv": "line 3: the column 'bad'",
        "refuse-columns.csv": "'good', 'bad'.*'text', 'right', 'wrong'",
    }
    clean = texts(folder / "clean.csv")
    assert len(clean) == 4
    for path in [*folder.glob("*.csv"), *folder.glob("*.txt")]:
        if path.name in refused:
            with pytest.raises(LesionError, match=refused[path.name]):
                read_pairs(path)
        else:
            assert texts(path) == clean


def test_twins_wordings_and_parts(tmp_path):
    csv = tmp_path / "a.csv"
    csv.write_text("prompt,good,bad,Corrupt,wording,bad_Copy,bad_number\np,a,b,q,w,c,\nr,a,b,,,c,d")
    found = [(i.answers, i.twin, i.wording, i.part_errors) for i in read_pairs(csv)]
    assert found == [
        (("a", "b"), "q", "w", (("Copy", "c"),)),
        (("a", "b"), None, None, (("Copy", "c"), ("number", "d"))),
    ]
    assert [item.answers for item in read_pairs(csv, columns="bad=")] == [
        ("a", "c"),
        ("a", "c", "d"),
    ]
    own = {"good": "a", "bad": "b", "twin": True, "wording": {"by": "me"}, "bad_tags": ["x"]}
    (item,) = read_pairs([own | {"prompt": "p"}])
    assert (item.twin, item.wording, item.part_errors) == (None, None, ())


def test_a_row_may_list_only_right_answers():
    one, two = read_pairs([{"prompt": "p", "good": "a"}, {"prompt": "q", "good": ["a", "b"]}])
    assert (one.answers, one.rights, two.answers, two.rights) == (("a",), 1, ("a", "b"), 2)
