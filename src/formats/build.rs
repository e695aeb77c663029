//! Generates the ONNX messages that a file for Netron is made of, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/onnx.proto");
    prost_build::compile_fds(protox::compile(["onnx.proto"], ["../../proto"])?)?;
    Ok(())
}
