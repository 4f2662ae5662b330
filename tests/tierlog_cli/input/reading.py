import json
import tempfile

from tierlog_cli.input.cells import Spelling
from tierlog_cli.input.csv_rows import CsvOptions
from tierlog_cli.input.files import InputFile, Options
from tierlog_cli.input.source import Pipe


def records(data, name, key_field=None, *, kind=None, encoding=None, notes=None, **csv):
    options = Options(kind, key_field, encoding, CsvOptions(**csv), Spelling())
    return records_with(options, data, name, notes)


def records_with(options, data, name, notes=None):
    with tempfile.TemporaryFile() as file:
        file.write(data.encode() if isinstance(data, str) else data)
        file.seek(0)
        note = print if notes is None else notes.append
        yield from InputFile(name, Pipe(file.fileno()), options).records(None, note)


def objects(found):
    return [json.loads(record.value) for record in found]


def texts(found):
    return [record.value.decode() for record in found]
