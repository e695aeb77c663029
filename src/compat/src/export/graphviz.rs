//! A program's main module as a Graphviz graph.

use crate::shapes::PrintedShape;
use crate::source::{Operator, SourceProgram};

/// `text` as a quoted string, in which Graphviz would otherwise read backslashes and entities.
fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n")
    )
}

/// `text` for an HTML label.
fn escaped(text: &str) -> String {
    let marked = html_escape::encode_double_quoted_attribute(text);
    marked.replace('\\', "\\\\").replace(char::is_control, " ")
}

/// The graph, with operator names only if it is `brief`, and else with attributes, symbols and shapes too.
pub fn graphviz(source: &SourceProgram, brief: bool) -> String {
    let (labels, mut lines) = (source.labels(), vec!["digraph {".to_owned()]);
    for &index in &source.modules[0].order {
        let instruction = &source.instructions[index];
        let mut rows = vec![format!("<B>{}</B>", escaped(instruction.operator.name()))];
        match &instruction.operator {
            Operator::Parameter(name) => rows.push(escaped(name)),
            Operator::Apply(operation) => {
                rows.extend(
                    operation.attributes.iter().map(|(key, value)| escaped(&format!("{key}={value}"))),
                );
            }
            Operator::Literal(_) | Operator::Return => {}
        }
        rows.extend(instruction.provenance.symbols.iter().map(|symbol| escaped(&format!("# {symbol}"))));
        let label = if brief {
            quoted(instruction.operator.name())
        } else {
            format!("<{}> shape=box", rows.join("<BR/>"))
        };
        lines.push(format!("\t{}[label={label}];", quoted(&labels[index])));
        for &input in &instruction.inputs {
            let shape = quoted(&PrintedShape(&source.instructions[input].shape).to_string());
            let label = if brief { String::new() } else { format!("[label={shape}]") };
            lines.push(format!("\t{} -> {}{label};", quoted(&labels[input]), quoted(&labels[index])));
        }
    }
    lines.join("\n") + "\n}\n"
}
