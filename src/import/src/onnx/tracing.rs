//! What `MIGRAPHX_TRACE_ONNX_PARSER` prints.

use std::sync::LazyLock;

use migraphx_ir::{Module, printable};

use super::proto::{AttributeProto, NodeProto};

static IS_ON: LazyLock<bool> = LazyLock::new(|| migraphx_env::switch("TRACE_ONNX_PARSER"));

pub(super) fn initializer(name: &str) {
    if *IS_ON {
        migraphx_env::trace(format_args!("initializer: {}", printable(name)));
    }
}

pub(super) fn node(node: &NodeProto) {
    if !*IS_ON {
        return;
    }
    migraphx_env::trace(format_args!(
        "operator: {}\t{}",
        printable(node.op_type()),
        printable(&String::from_utf8_lossy(node.name()))
    ));
    for attribute @ AttributeProto { i, f, s, ints, floats, .. } in &node.attribute {
        let value = match (i, f, s) {
            _ if !ints.is_empty() => format!("{ints:?}"),
            _ if !floats.is_empty() => format!("{floats:?}"),
            (Some(number), ..) => number.to_string(),
            (_, Some(number), _) => number.to_string(),
            (.., Some(text)) => String::from_utf8_lossy(text).into_owned(),
            _ => "...".into(),
        };
        migraphx_env::trace(printable(&format!("    {} = {value}", attribute.name())));
    }
}

/// Prints what was added since `module` had `limit` ids.
pub(super) fn instructions(module: &Module, limit: usize) {
    if *IS_ON {
        for id in module.added_since(limit) {
            migraphx_env::trace(printable(&format!("    {} -> {}", module[id].op, module[id].shape)))
        }
    }
}
