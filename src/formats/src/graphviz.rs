//! A program's main module as a Graphviz graph.

use migraphx_ir::listing::{Action, Listed, Listing};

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
pub fn graphviz(listing: &Listing, brief: bool) -> String {
    let (labels, mut lines) = (listing.labels(), vec!["digraph {".to_owned()]);
    for &index in &listing.modules[0].order {
        let entry = &listing.entries[index];
        let mut rows = vec![format!("<B>{}</B>", escaped(entry.action.name()))];
        match &entry.action {
            Action::Parameter(name) => rows.push(escaped(name)),
            Action::Apply(operation) => {
                rows.extend(
                    operation.attributes.iter().map(|(key, value)| escaped(&format!("{key}={value}"))),
                );
            }
            Action::Literal(_) | Action::Return => {}
        }
        rows.extend(entry.provenance.symbols.iter().map(|symbol| escaped(&format!("# {symbol}"))));
        let label =
            if brief { quoted(entry.action.name()) } else { format!("<{}> shape=box", rows.join("<BR/>")) };
        lines.push(format!("\t{}[label={label}];", quoted(&labels[index])));
        for &input in &entry.inputs {
            let shape = quoted(&Listed(&listing.entries[input].shape).to_string());
            let label = if brief { String::new() } else { format!("[label={shape}]") };
            lines.push(format!("\t{} -> {}{label};", quoted(&labels[input]), quoted(&labels[index])));
        }
    }
    lines.join("\n") + "\n}\n"
}
