//! What a failed download leaves in place of a model.

use migraphx_ir::{Result, ensure};

/// Fails if `contents` are a Git LFS pointer, a web page or an archive. No file that the library reads starts so.
pub fn refuse_failed_download(contents: &[u8]) -> Result<()> {
    let opening = String::from_utf8_lossy(&contents[..contents.len().min(256)]).to_lowercase();
    let opening = opening.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
    ensure!(
        !opening.starts_with("version https://git-lfs"),
        "this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"
    );
    let is_page = ["<!doctype", "<html", "<head", "<?xml", "<!--"].iter().any(|tag| opening.starts_with(tag));
    ensure!(!is_page, "this is a web page, not a model; download the file itself");
    ensure!(
        !contents.starts_with(b"PK\x03\x04"),
        "this is a zip archive or a PyTorch checkpoint, not a model"
    );
    Ok(())
}
