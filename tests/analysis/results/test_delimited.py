import pytest

from ablate.analysis.results.folder import read_frame
from ablate.errors import InputError


@pytest.mark.parametrize("columns", [["seed"], ["seed", "final", "backend"]])
def test_an_optional_column_is_read_where_the_file_has_it(tmp_path, columns):
    path = tmp_path / "runs.csv"
    path.write_text("Final,seed\n0.5,3\n")
    table = read_frame(path, columns, optional=["final", "backend"])
    assert table.to_dict("index") == {2: {"seed": 3, "final": 0.5}}

    path.write_text("final\n0.5\n")
    with pytest.raises(InputError, match=r"missing column seed\. The header must name seed\.$"):
        read_frame(path, columns, optional=["final", "backend"])
