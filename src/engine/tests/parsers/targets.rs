//! What a user does with each kind of input. The fuzzers in `fuzz/` and the seeded test beside this file share it.
//!
//! Any bytes may be refused. Nothing may panic, hang, or report a broken invariant.

use migraphx::graph::{Form, Operation};
use migraphx::{
    CompileOptions, ErrorKind, FileFormat, InputOptions, OnnxOptions, Program, Result, Shape, Target,
    TfOptions,
};

/// Programs with larger tensors are not run, since a valid one may take any time.
const MOST_ELEMENTS: usize = 4096;

/// Gives whether the input was accepted.
fn accepted<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{error}")).ok()
}

fn is_small(shape: &Shape) -> bool {
    let elements =
        shape.dimensions().iter().fold(1usize, |count, axis| count.saturating_mul(axis.min.max(1)));
    let is_bounded = shape.dimensions().iter().all(|axis| axis.max <= MOST_ELEMENTS);
    elements <= MOST_ELEMENTS && is_bounded && shape.members().iter().all(is_small)
}

fn exercise(mut program: Program) -> Option<()> {
    accepted(program.render(Form::Text))?;
    accepted(program.render(Form::Netron))?;
    let saved = accepted(program.save_buffer(FileFormat::MessagePack))?;
    if let Err(error) = Program::load_buffer(&saved, FileFormat::MessagePack) {
        panic!("what was saved does not load: {error}");
    }
    // Lowering shows the tensors inside each operator too.
    accepted(program.apply_pass("dead_code_elimination"))?;
    for instruction in program.instructions("main").ok()? {
        let found = program.inspect(instruction).ok()?;
        (found.modules.is_empty() && is_small(&found.shape)).then_some(())?;
    }
    accepted(program.compile(Target::Cpu, &CompileOptions::default()))?;
    let inputs = accepted(program.generate_inputs(&InputOptions::default()))?;
    accepted(program.run(&inputs)).map(drop)
}

fn program(parsed: Result<Program>) -> bool {
    accepted(parsed).map(exercise).is_some()
}

pub fn onnx(bytes: &[u8]) -> bool {
    program(Program::parse_onnx_buffer(bytes, &OnnxOptions::default()))
}

pub fn tensorflow(bytes: &[u8]) -> bool {
    program(Program::parse_tf_buffer(bytes, &TfOptions::default()))
}

pub fn mxr(bytes: &[u8]) -> bool {
    program(Program::load_buffer(bytes, FileFormat::MessagePack))
}

pub fn json(bytes: &[u8]) -> bool {
    program(Program::load_buffer(bytes, FileFormat::Json))
}

/// The input is an operator's name, a space, and its attributes.
pub fn attributes(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let (name, attributes) = text.split_once(' ').unwrap_or((&text, ""));
    let Some(operation) = accepted(Operation::new(name, attributes)) else { return false };
    if let Some(written) = accepted(operation.attributes(false)) {
        assert_eq!(
            Operation::new(name, &written).and_then(|again| again.attributes(false)).ok(),
            Some(written)
        );
    }
    true
}

pub fn numpy(bytes: &[u8]) -> bool {
    accepted(migraphx_formats::read_numpy(&mut &*bytes).and_then(migraphx_formats::numeric_arrays)).is_some()
}

pub fn problem_cache(bytes: &[u8]) -> bool {
    accepted(migraphx_gpu::read_problem_cache(bytes)).is_some()
}
