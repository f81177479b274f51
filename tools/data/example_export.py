"""Stands in for your labelling in docs/improve-labels.md, with BANKING77's published labels.

    python tools/data/example_export.py export       # writes export.csv and sample.csv
    python tools/data/example_export.py month        # replaces export.csv with the next month's
    python tools/data/example_export.py label SHEET  # adds the sheet's rows to labelled.csv
    python tools/data/example_export.py mend SHEET   # saves an audit's sheet as labelled.csv

DEPCNN_DATA_DIR needs banking77/train.csv and test.csv, with the columns text and category.
"""

import csv
import os
import random
import sys
from pathlib import Path

INTENTS = (
    *("card_arrival", "card_not_working", "lost_or_stolen_card", "change_pin"),
    *("exchange_rate", "request_refund", "terminate_account", "transaction_charged_twice"),
    *("failed_transfer", "top_up_failed"),
)
OTHERS = {"train": 100, "test": 28}  # Messages of all other intents, which are labelled `other`.
SAMPLE = 500
LATER_MONTHS = 2
ROWS_A_SLIP = 20
ROWS_TO_MEND = 20

Rows = list[dict[str, str]]


def read(path: Path) -> Rows:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write(name: str, columns: list[str], rows: Rows) -> None:
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, columns, extrasaction="ignore")
        table.writeheader()
        table.writerows(rows)


def messages(part: str = "train") -> Rows:
    path = Path(os.environ.get("DEPCNN_DATA_DIR", ""), "banking77", f"{part}.csv")
    if not path.is_file():
        sys.exit(f"set DEPCNN_DATA_DIR to a folder that has BANKING77 as banking77/{part}.csv")
    prefix = "M" if part == "train" else "N"
    rows = [
        {"id": f"{prefix}{number}", "text": row["text"], "label": row["category"]}
        for number, row in enumerate(read(path))
    ]
    rng = random.Random(0)
    others = rng.sample([row for row in rows if row["label"] not in INTENTS], OTHERS[part])
    rows = [row for row in rows if row["label"] in INTENTS]
    rows += [row | {"label": "other"} for row in others]
    return rng.sample(rows, len(rows))


def main() -> None:
    rows, labelled = messages(), Path("labelled.csv")
    later = messages("test")
    label_of = {row["id"]: row["label"] for row in rows + later}
    match sys.argv[1:]:
        case ["export"]:
            write("sample.csv", ["id", "text", "label"], rows[:SAMPLE])
            write("export.csv", ["id", "text"], rows[SAMPLE:])
            labelled.unlink(missing_ok=True)
            return
        case ["month"]:
            months = [rows[SAMPLE:], *(later[n::LATER_MONTHS] for n in range(LATER_MONTHS))]
            month = 1 + [each[0]["id"] for each in months].index(read(Path("export.csv"))[0]["id"])
            if month == len(months):
                sys.exit("the example has no more months; start again with `export`")
            write("export.csv", ["id", "text"], months[month])
            return
        case ["label", name]:
            sheet = [row | {"label": label_of[row["id"]]} for row in read(Path(name))]
            for row in sheet[::ROWS_A_SLIP]:  # Wrong on purpose, for `audit` to find.
                row["label"] = random.Random(row["id"]).choice(sorted({*INTENTS} - {row["label"]}))
            sheet = [*(read(labelled) if labelled.exists() else []), *sheet]
        case ["mend", name]:
            sheet = read(Path(name))
            checked = sheet[:ROWS_TO_MEND]
            wrong = sum(row["label"] != label_of[row["id"]] for row in checked)
            print(f"Mended {wrong} of the first {len(checked)} labels")
            for row in checked:
                row["label"] = label_of[row["id"]]
        case _:
            sys.exit(__doc__)
    write(labelled.name, [*sheet[0]], sheet)  # The commands' own columns stay, as in a spreadsheet.


if __name__ == "__main__":
    main()
