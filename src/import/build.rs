//! Generates the protobuf types from `proto/`, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = "../../proto";
    println!("cargo::rerun-if-changed={folder}");
    let descriptors = protox::compile(["onnx.proto", "tensorflow.proto"], [folder])?;
    // `Bytes` fields let the decoder's input decide where the weights are stored.
    prost_build::Config::new().bytes(["."]).compile_fds(descriptors)?;
    Ok(())
}
