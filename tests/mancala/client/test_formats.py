import gzip
import io
import os
import pickle
import struct
import zipfile

import client_data
import numpy as np
import pytest
import safetensors.numpy
from client_data import MODELS, model_path

from mancala.client.weights import KalahWeights
from mancala.engine.variant import Variant
from selfplay_common import formats
from selfplay_common.errors import InputError
from selfplay_common.formats import SUFFIXES


def refusal(path):
    with pytest.raises(InputError) as caught:
        KalahWeights.load(path)
    message = str(caught.value)
    assert message.startswith(f"{path}: ") and len(message.splitlines()) == 1
    return message.removeprefix(f"{path}: ")


def written(path, data):
    path.write_bytes(data)
    return path


def changed(path, name="v2_32x2", strings=None, **changes):
    """Write a sample model with some arrays replaced, or removed by None."""
    model = client_data.model(name)
    arrays = {**model.arrays, **changes}
    arrays = {key: np.array(a, np.float32) for key, a in arrays.items() if a is not None}
    return written(path, formats.encode(arrays, strings or model.strings, path.name))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_npz_converts_to_the_clients_bytes_by_way_of_any_format(name, suffix, tmp_path):
    original = KalahWeights.load(model_path(name, ".npz"))
    path = tmp_path / f"weights.v1{suffix.upper()}"
    original.save(path)
    model = KalahWeights.load(path)
    assert model.to_bytes(".bin") == model_path(name).read_bytes()
    assert [a.shape for a in model.arrays.values()] == [a.shape for a in original.arrays.values()]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("dtype", "order"), [("<f4", "F"), ("<f8", "C"), (">f8", "F")])
def test_other_memory_layouts_convert_to_the_same_bytes(name, dtype, order, tmp_path):
    with np.load(model_path(name, ".npz")) as source:
        copy = {k: a if a.dtype.kind == "U" else a.astype(dtype, order) for k, a in source.items()}
    np.savez_compressed(tmp_path / "copy.npz", **copy)
    assert (
        KalahWeights.load(tmp_path / "copy.npz").to_bytes(".bin") == model_path(name).read_bytes()
    )


def test_written_npz_is_what_the_clients_reader_takes():
    model = client_data.model("v1_14_split")
    fortran = {name: np.array(a, np.float64, order="F") for name, a in model.arrays.items()}
    archive = zipfile.ZipFile(io.BytesIO(KalahWeights(fortran, model.strings).to_bytes(".npz")))
    has_data_descriptor = 0x08
    assert not any(member.flag_bits & has_data_descriptor for member in archive.infolist())
    for name, array in model.arrays.items():
        data = archive.read(f"{name}.npy")
        assert data.startswith(b"\x93NUMPY\x01\x00") and b"'<f4'" in data
        assert data[10 + struct.unpack_from("<H", data, 8)[0] :] == array.tobytes()
    assert archive.read("activation.npy").endswith("tanh".encode("utf-32-le"))


def test_gzip_holds_the_bin_with_no_time_or_name():
    data = client_data.model().to_bytes(".bin.gz")
    assert gzip.decompress(data) == model_path("v2_32x2").read_bytes()
    assert data[3:8] == bytes(5)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_unknown_arrays_and_strings_travel_in_order(suffix):
    arrays = {"file": np.arange(3.0), **client_data.model().arrays}
    strings = {"zeta": "größer ✓", "empty": "", "alpha": "two\nlines"}
    model = KalahWeights.from_bytes(KalahWeights(arrays, strings).to_bytes(suffix), suffix)
    assert list(model.arrays) == list(arrays)
    assert list(model.strings.items()) == list(strings.items())


def test_safetensors_from_another_writer_loads():
    model = client_data.model()
    loaded = KalahWeights.from_bytes(safetensors.numpy.save(dict(model.arrays)), ".safetensors")
    assert list(loaded.arrays) == sorted(model.arrays)


def test_trailing_bytes_are_ignored_as_the_client_ignores_them():
    data = model_path("v2_32x2").read_bytes()
    assert KalahWeights.from_bytes(data + b"signature", ".bin").to_bytes(".bin") == data


def test_a_model_describes_itself_and_cannot_be_changed():
    model = client_data.model()
    assert (model.version, model.variant, model.has_value) == (2, Variant(6, 4), True)
    assert client_data.model("v1_32_shared").version == 1
    with pytest.raises(ValueError, match="read-only"):
        model.arrays["proj_b"][0] = 0
    assert pickle.loads(pickle.dumps(model)).to_bytes(".bin") == model.to_bytes(".bin")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_cut_anywhere_is_refused(suffix, tmp_path):
    data = client_data.model("v1_14_split").to_bytes(suffix)
    for size in (*range(1, 30), *range(30, len(data), 211), len(data) - 1):
        assert "truncated" in refusal(written(tmp_path / f"cut{suffix}", data[:size]))
    assert "empty" in refusal(written(tmp_path / f"cut{suffix}", b""))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_byte_gives_a_model_or_one_line(suffix):
    data, random = client_data.model("v1_14_split").to_bytes(suffix), np.random.default_rng(0)
    for place in (*range(150), *random.integers(len(data), size=150)):
        damaged = bytearray(data)
        damaged[place] ^= random.integers(1, 256)
        try:
            KalahWeights.from_bytes(bytes(damaged), suffix)
        except InputError as error:
            assert len(str(error).splitlines()) == 1


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"value_b2": [np.nan]}, "'value_b2' holds NaN"),
        ({"value_b2": [-np.inf]}, "infinite"),
        ({"res1_ln2_bias": None}, "'res1_ln2_bias' is missing"),
        ({"policy_ln_scale": np.ones(64)}, "'policy_ln_scale'.*expected.*256"),
        ({"hidden_dim": 64}, "'proj_w'.*expected.*56, 64"),
        ({"num_blocks": 1}, "'num_blocks' is 1, too small for the array 'res1_w1'"),
        ({"num_blocks": 1e12}, "'res2_w1' is missing"),
        ({"num_blocks": 1.5}, "whole number"),
        ({"num_blocks": [2, 2]}, "single number"),
        ({"version": None}, "'version' is missing"),
        ({"strings": {"format_version": "2"}, "proj_w": None}, "format_version 2 is newer"),
        ({"strings": {"format_version": "one"}}, "format_version is 'one'"),
        ({"strings": {"variant": "oware"}}, "'oware'"),
        ({"strings": {"variant": "kalah-6-40"}}, "40 stones a pit; the limits are 1 and 8"),
        ({"strings": {"variant": "kalah-9-4"}}, "9 pits a side; the limits are 4 and 8"),
        ({"strings": {"variant": "kalah-4-4"}}, "'proj_w'.*expected.*38, 32"),
        ({"name": "v1_32_shared", "n_layers": 1}, "too small"),
        ({"name": "v1_32_shared", "value_b": None}, "'value_b' is missing"),
        ({"name": "v1_32_shared", "fe_w0": np.ones((20, 40))}, "rows must be one of"),
        ({"name": "v1_14_split", "vf_n_layers": 0}, "'value_w'.*expected"),
    ],
)
def test_a_bad_network_is_refused_by_its_cause(changes, cause, suffix, tmp_path):
    with pytest.raises(InputError, match=f"bad.*{cause}"):
        KalahWeights.load(changed(tmp_path / f"bad{suffix}", **changes))


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_a_transposed_matrix_is_refused_where_shapes_are_stored(suffix, tmp_path):
    path = changed(tmp_path / f"bad{suffix}", proj_w=np.ones((32, 56)))
    assert "transposed" in refusal(path)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}], object), "pickled"),
        (np.array([1j]), "real numbers"),
        (np.array([1e300]), "infinite in float32"),
    ],
)
def test_an_npz_entry_that_is_not_float32_material_is_refused(array, cause, tmp_path):
    np.savez(tmp_path / "bad.npz", **{**client_data.model().arrays, "value_b2": array})
    assert cause in refusal(tmp_path / "bad.npz")


def test_a_wrong_header_is_refused(tmp_path):
    data = model_path("v2_32x2").read_bytes()
    assert "wrong magic" in refusal(written(tmp_path / "a.bin", b"MCLW" + data[4:]))
    assert "version is 2" in refusal(written(tmp_path / "a.bin", b"WLCM\x02" + data[5:]))
    assert "not gzip" in refusal(written(tmp_path / "a.bin.gz", data))
    assert "not a readable .npz" in refusal(written(tmp_path / "a.npz", data))


def test_what_is_not_a_weights_file_is_refused(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.bin")
    assert "directory" in refusal(tmp_path)
    assert "unknown extension" in refusal(written(tmp_path / "weights.onnx", b"data"))
    os.mkfifo(tmp_path / "pipe.bin")
    assert "not a regular file" in refusal(tmp_path / "pipe.bin")


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.bin").open("wb") as file:
        file.truncate(formats.SIZE_LIMIT + 1)
    assert "limit of 256 MiB" in refusal(tmp_path / "huge.bin")


def test_a_file_that_decompresses_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "SIZE_LIMIT", 2**20)
    np.savez_compressed(tmp_path / "bomb.npz", zeros=np.zeros(2**20))
    written(tmp_path / "bomb.bin.gz", gzip.compress(bytes(2**22)))
    for path in tmp_path.iterdir():
        assert "decompressed content is larger than the limit of 1 MiB" in refusal(path)


def test_a_failed_save_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken.bin").mkdir()
    for name in ("weights.onnx", "absent/weights.bin", "taken.bin"):
        with pytest.raises(InputError, match=name):
            client_data.model().save(tmp_path / name)
    assert [path.name for path in tmp_path.rglob("*")] == ["taken.bin"]
