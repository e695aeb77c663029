//! NumPy's `.npy` arrays, and `.npz` archives of them.

use std::io::{self, BufRead, Cursor, Read, Write};
use std::path::Path;

use migraphx_ir::{DType, Result, Shape, Tensor, bail, ensure, error};
use npyz::{Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::disk;

const MAGIC: &[u8] = b"\x93NUMPY";

/// Each type's letter and size in a header.
const TYPES: [(&str, DType); 12] = [
    ("b1", DType::Bool),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
];

/// An archive's member by name: its array, or why it has none. One that holds no numbers is `Unsupported`.
pub type NumpyMember = (String, Result<Tensor>);

/// Respells, in place, what NumPy reads in a header and `npyz` does not: the `3L` of Python 2, and types such as
/// `=f4` and `f4`, which are in the machine's byte order.
fn respell_header(file: &mut [u8]) {
    const DICTIONARY_FROM: usize = MAGIC.len() + 4;
    for at in DICTIONARY_FROM..file.len() {
        match &mut file[at..] {
            [b'}', ..] => return,
            [b'0'..=b'9', suffix @ b'L', ..] => *suffix = b' ',
            [b'\'' | b'"', order @ (b'=' | b'|'), b'b' | b'f' | b'i' | b'u', ..] => *order = b'<',
            [space @ b' ', quote @ (b'\'' | b'"'), b'b' | b'f' | b'i' | b'u', b'1'..=b'8', ..] => {
                *space = std::mem::replace(quote, b'<');
            }
            _ => {}
        }
    }
}

fn read_array(mut file: Vec<u8>) -> Result<Tensor> {
    if !file.starts_with(MAGIC) {
        bail!(Unsupported, "it is not a NumPy array");
    }
    respell_header(&mut file);
    let mut data = file.as_slice();
    let header = NpyHeader::from_reader(&mut data).map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => error!(Invalid, "the array is cut short in its header"),
        _ => error!(Invalid, "the array's header cannot be read: {cause}"),
    })?;
    let npyz::DType::Plain(code) = header.dtype() else {
        bail!(Unsupported, "the array holds records, not numbers");
    };
    let dtype = match TYPES.iter().find(|(name, _)| code.to_string()[1..] == **name) {
        Some(&(_, dtype)) => dtype,
        None if code.uses_pickled_array() => {
            bail!(Unsupported, "the array holds Python objects, not numbers")
        }
        None => bail!(Unsupported, "the array's type '{code}' is not a bool, integer or float type"),
    };
    let lens = Vec::from_iter(header.shape().iter().map(|&len| len as usize));
    let needed = lens.iter().try_fold(dtype.size(), |bytes, &len| bytes.checked_mul(len));
    let Some(data) = needed.and_then(|needed| data.get(..needed)) else {
        bail!(Invalid, "the array is cut short: {lens:?} of {dtype} do not fit in {} bytes", data.len());
    };
    ensure!(lens.iter().all(|&len| i64::try_from(len).is_ok()), "the sizes {lens:?} are too large");
    let mut order = Vec::from_iter(0..lens.len());
    if header.order() == Order::Fortran {
        order.reverse();
    }
    let shape = Shape::packed(dtype, lens.iter().map(|&len| len.into()).collect(), &order);
    let mut tensor = Tensor::from_bytes(shape, data)?;
    if code.endianness() == Endianness::Big {
        tensor.bytes_mut()?.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    tensor.to_standard()
}

fn is_archive(opening: &[u8]) -> bool {
    opening.starts_with(b"PK")
}

/// Whether a file starts as a `.npy` or `.npz` file does.
pub fn is_numpy(opening: &[u8]) -> bool {
    opening.starts_with(MAGIC) || is_archive(opening)
}

/// The members of a `.npz` file, or the one array of a `.npy` file with no name.
pub fn read_numpy(input: &mut dyn BufRead) -> Result<Vec<NumpyMember>> {
    let mut file = Vec::new();
    input.read_to_end(&mut file).map_err(disk::unreadable)?;
    ensure!(is_numpy(&file), "it is not a NumPy .npy or .npz file");
    if !is_archive(&file) {
        return Ok(vec![(String::new(), Ok(read_array(file)?))]);
    }
    let damaged = |cause| error!(Invalid, "the archive is damaged or cut short: {cause}");
    let mut archive = ZipArchive::new(Cursor::new(file)).map_err(damaged)?;
    let mut members = Vec::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(damaged)?;
        // Some writers leave out the flag that marks a name as UTF-8.
        let name = String::from_utf8_lossy(member.name_raw()).into_owned();
        if name.ends_with('/') {
            continue;
        }
        let mut contents = Vec::new();
        let array = match member.read_to_end(&mut contents) {
            Ok(_) => read_array(contents),
            Err(cause) => Err(error!(Invalid, "the data cannot be read: {cause}")),
        };
        let array = array.map_err(|error| error.context(&name));
        members.push((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), array));
    }
    Ok(members)
}

/// The arrays of numbers among `members`. Others are left out, unless nothing else is there.
pub fn numeric_arrays(members: Vec<NumpyMember>) -> Result<Vec<(String, Tensor)>> {
    let has_numbers = members.iter().any(|(_, array)| array.is_ok());
    let mut arrays = Vec::new();
    for (name, array) in members {
        match array {
            Err(why) if has_numbers && why.kind() == migraphx_ir::ErrorKind::Unsupported => {}
            array => arrays.push((name, array?)),
        }
    }
    Ok(arrays)
}

/// A tensor as NumPy can hold it: dense, with its type's code.
struct Array {
    code: &'static str,
    values: Tensor,
}

impl Array {
    /// NumPy has no bfloat16 or 8-bit floats, so those become float, which holds them exactly.
    fn of(tensor: &Tensor) -> Result<Self> {
        ensure!(!tensor.shape().is_tuple(), "a tuple cannot be saved as a NumPy array");
        let stored = if tensor.dtype() == DType::Fp4x2 { DType::U8 } else { tensor.dtype() };
        match TYPES.iter().find(|&&(_, dtype)| dtype == stored) {
            Some((code, _)) => Ok(Self { code, values: tensor.to_standard()? }),
            None => Self::of(&Tensor::from_scalars(Shape::of(DType::F32, tensor.lens()), tensor.scalars()?)?),
        }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let dtype = npyz::DType::Plain(format!("<{}", self.code).parse().map_err(io::Error::other)?);
        let lens = Vec::from_iter(self.values.lens().iter().map(|&len| len as u64));
        let out =
            WriteOptions::new_header_only().dtype(dtype).shape(&lens).writer(out).write_header_only()?;
        out.write_all(self.values.bytes().map_err(io::Error::other)?)
    }
}

/// Saves one host tensor if `path` ends in `.npy`, and otherwise any number, by name, as a `.npz` archive.
pub fn save_numpy(tensors: &[(String, Tensor)], path: &Path) -> Result<()> {
    let arrays = tensors.iter().map(|(_, tensor)| Array::of(tensor)).collect::<Result<Vec<_>>>()?;
    if path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("npy")) {
        let [only] = arrays.as_slice() else {
            let count = arrays.len();
            bail!(Invalid, "{}: a .npy file holds one array, not {count}; name a .npz file", path.display());
        };
        return disk::write_file(path, |out| only.write(out));
    }
    disk::write_file(path, |out| {
        let options =
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        let mut archive = ZipWriter::new_stream(out);
        for ((name, _), array) in tensors.iter().zip(&arrays) {
            archive.start_file(format!("{name}.npy"), options)?;
            array.write(&mut archive)?;
        }
        archive.finish()?;
        Ok(())
    })
}
