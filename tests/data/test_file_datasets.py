"""Images, text and pickles, in the forms in which people have them."""

import io
import pickle
import zipfile

import numpy
import pytest
from PIL import Image

from kusari import datasets, iterators

RED_AND_BLUE = numpy.uint8([[[255, 0, 0], [0, 0, 255]]])
PLANES = RED_AND_BLUE.transpose(2, 0, 1)


def picture(mode="RGB"):
    return Image.fromarray(RED_AND_BLUE).convert(mode)


@pytest.mark.parametrize(
    ("mode", "name", "channels"),
    [
        ("RGB", "a b.PNG", 3),
        ("RGBA", "a.png", 4),
        ("P", "a.png", 3),
        ("P", "a.GIF", 3),
        ("CMYK", "a.tif", 3),
    ],
)
def test_colours(tmp_path, mode, name, channels):
    picture(mode).save(tmp_path / name)
    (image,) = datasets.ImageDataset([name], tmp_path)[:]
    assert (image.shape, image.dtype) == ((channels, 1, 2), numpy.float32)
    numpy.testing.assert_array_equal(image[:3], PLANES)
    numpy.testing.assert_array_equal(datasets.ImageDataset([name], tmp_path, mode="RGB")[0], PLANES)


@pytest.mark.parametrize(("dtype", "white"), [(bool, 255), ("u1", 255), ("u2", 65535)])
def test_greys(tmp_path, dtype, white):
    Image.fromarray(numpy.array([[0, white]]).astype(dtype)).save(tmp_path / "a.png")
    assert datasets.ImageDataset(["a.png"], tmp_path)[0].tolist() == [[[0, white]]]
    assert datasets.ImageDataset(["a.png"], tmp_path, mode="RGB")[0].tolist() == [[[0, 255]]] * 3


@pytest.mark.filterwarnings("error")
def test_a_palettes_indices_and_transparency(tmp_path):
    mask = Image.new("P", (1, 1), 1)
    mask.putpalette([0, 0, 0, 10, 20, 30])
    mask.save(tmp_path / "a.png", transparency=bytes([255, 128]))
    for mode, values in [(None, [10, 20, 30, 128]), ("RGB", [10, 20, 30]), ("P", [1])]:
        images = datasets.ImageDataset(["a.png"], tmp_path, numpy.int32, mode=mode)
        assert images[0].ravel().tolist() == values


@pytest.fixture
def folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for junk in ("sub/", "__MACOSX/._a.png", ".DS_Store", "Thumbs.db", "README.txt"):
            archive.writestr(junk, b"")
        for name in ("a.png", "my 猫 2.PNG"):
            picture().save(tmp_path / name)
            archive.write(tmp_path / name, name)
    return tmp_path


def labeled(folder, content, zipped):
    (folder / "list.txt").write_bytes(content)
    if zipped:
        return datasets.LabeledZippedImageDataset(folder / "all.zip", folder / "list.txt")
    return datasets.LabeledImageDataset(folder / "list.txt", folder)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_label_lists(folder, end, zipped):
    text = end.join(["\ufeff./a.png 0", "", " \t", " my 猫 2.PNG\t -1 ", "", ""])
    numpy.testing.assert_equal(
        labeled(folder, text.encode(), zipped)[:], [(PLANES, 0), (PLANES, -1)]
    )


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "line", [b"a.png", b"a.png cat", b"a.png,1", b"a.png 9999999999", b"b.png 1", b"\xe9.png 1"]
)
def test_a_wrong_line_is_named(folder, line, zipped):
    with pytest.raises((ValueError, FileNotFoundError), match=r"list\.txt', line 3"):
        labeled(folder, b"a.png 0\n\n" + line + b"\na.png 1\n", zipped)[:]


@pytest.mark.parametrize(("size", "cause"), [(0, "not an image"), (45, "truncated")])
def test_a_damaged_image_is_named(folder, size, cause):
    (folder / "b.png").write_bytes((folder / "a.png").read_bytes()[:size])
    (folder / "list.txt").write_text("a.png\nb.png\n")
    with pytest.raises(OSError, match=rf"b\.png.*line 2.*{cause}"):
        datasets.ImageDataset(folder / "list.txt", folder)[:]


def test_zip_files_give_only_their_images(folder):
    images = datasets.MultiZippedImageDataset([folder / "all.zip"] * 2)
    numpy.testing.assert_equal(images[:], [PLANES] * 4)
    with pytest.raises(zipfile.BadZipFile, match=r"a\.png"):
        datasets.ZippedImageDataset(folder / "a.png")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("written", "given"), [("utf-8", None), ("utf-8-sig", None), ("utf-16", "utf-16")]
)
def test_text(tmp_path, end, written, given):
    (tmp_path / "a").write_bytes(end.join(["鎖", "", "last"]).encode(written))
    assert datasets.TextDataset(tmp_path / "a", given)[::-1] == ["last", "\n", "鎖\n"]


def test_parallel_texts(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    paths[0].write_text("1\n2\n3\n")
    paths[1].write_text("x\n\nz\n")
    pairs = datasets.TextDataset(paths, filter_func=lambda _, second: second.strip())
    assert pairs[:] == [("1\n", "x\n"), ("3\n", "z\n")]
    pairs.close()
    with pytest.raises(ValueError, match="closed"):
        pairs[0]
    paths[1].write_text("x\ny\n")
    with pytest.raises(ValueError, match="b' lacks the line 3 of"):
        datasets.TextDataset(paths)
    paths[1].write_bytes(b"line\n" * 5000 + b"\xff\n")
    with pytest.raises(UnicodeDecodeError, match="b', line 5001, is not utf-8"):
        datasets.TextDataset(paths[1])


def test_pickles():
    stream = io.BytesIO()
    writer = datasets.PickleDatasetWriter(stream)
    writer.write((1, "a"))
    with pytest.raises(TypeError):
        writer.write([bytes(10**5), (each for each in ())])
    writer.write(None)
    assert datasets.PickleDataset(stream)[::-1] == [None, (1, "a")]
    with pytest.raises(ValueError, match=r"example 1 .* cut short"):
        datasets.PickleDataset(io.BytesIO(stream.getvalue()[:-1]))


@pytest.mark.parametrize("kind", ["text", "pickle", "zip"])
def test_workers_and_copies_share_no_file_position(tmp_path, kind):
    path, noise = tmp_path / "file", numpy.random.randint(256, size=(60, 40, 40), dtype="u1")
    if kind == "text":
        path.write_text("".join(each.tobytes().hex() + "\n" for each in noise))
        dataset = datasets.TextDataset(path)
    elif kind == "pickle":
        with datasets.open_pickle_dataset_writer(path) as writer:
            for each in noise:
                writer.write(each)
        dataset = datasets.open_pickle_dataset(path)
    else:
        with zipfile.ZipFile(path, "w") as archive:
            for i, each in enumerate(noise):
                with archive.open(f"{i}.png", "w") as member:
                    Image.fromarray(each).save(member, "png")
        dataset = datasets.ZippedImageDataset(path)
    expected = pickle.loads(pickle.dumps(dataset))[:]
    assert len(expected) == 60
    for make in (iterators.MultiprocessIterator, iterators.MultithreadIterator):
        with make(dataset, 60, False, False, 3) as iterator:
            numpy.testing.assert_equal(next(iterator), expected)
