"""Files that are replaced whole."""

from pathlib import Path

from evosweep.record.files import clear_unfinished, files_in, replacing, write_bytes


def test_two_writers_of_one_file_leave_it_as_the_last_to_finish_wrote_it():
    path = Path("table")
    with replacing(path) as slow:
        slow.write(b"slow, ")
        write_bytes(path, b"quick")
        assert path.read_bytes() == b"quick"
        slow.write(b"but whole")
    assert list(files_in(Path())) == ["table"] and path.read_bytes() == b"slow, but whole"


def test_a_name_may_be_as_long_as_the_file_system_allows():
    write_bytes(Path("x" * 255), b"long")
    assert Path("x" * 255).read_bytes() == b"long"


def test_what_a_killed_writer_left_is_cleared_and_nothing_else():
    Path("run/deep").mkdir(parents=True)
    Path("run/deep/.own.partial").touch()
    with replacing(Path("run/deep/table")) as file:
        left = Path(file.name)
    left.touch()
    clear_unfinished(Path("run"))
    assert list(files_in(Path("run"))) == ["deep/.own.partial", "deep/table"]
