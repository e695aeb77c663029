//! The flags that write a program out.

use migraphx::graph::Form;
use migraphx::{FileFormat, Program};

use crate::failure::Result;
use crate::{flags, output};

enum Output {
    Rendered(Form),
    Saved(FileFormat),
}

fn chosen(flags: &flags::Write) -> Option<Output> {
    let by_precedence = [
        (flags.netron, Output::Rendered(Form::Netron)),
        (flags.binary, Output::Saved(FileFormat::MessagePack)),
        (flags.text, Output::Rendered(Form::Text)),
        (flags.json, Output::Saved(FileFormat::Json)),
        (flags.python, Output::Rendered(Form::Python)),
        (flags.cpp, Output::Rendered(Form::Cpp)),
        (flags.graphviz, Output::Rendered(Form::Graphviz { brief: flags.brief })),
    ];
    flags::first_given(by_precedence)
}

/// Whether [`write`] only prints the program as text, as it does by default.
pub fn prints_text(flags: &flags::Write) -> bool {
    flags.output.is_none() && matches!(chosen(flags), None | Some(Output::Rendered(Form::Text)))
}

pub fn write(flags: &flags::Write, program: &Program) -> Result {
    match (chosen(flags), &flags.output) {
        (None, Some(path)) => Ok(program.save(path, FileFormat::MessagePack)?),
        (Some(Output::Saved(format)), Some(path)) => Ok(program.save(path, format)?),
        (Some(Output::Rendered(form)), Some(path)) => output::write_file(path, &program.render(form)?),
        (None, None) => output::print_line(program),
        (Some(Output::Saved(format)), None) => {
            output::print_bytes(&program.save_buffer(format)?)?;
            if format == FileFormat::Json { output::print_line("") } else { Ok(()) }
        }
        (Some(Output::Rendered(form)), None) => output::print_bytes(&program.render(form)?),
    }
}
