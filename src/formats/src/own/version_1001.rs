//! The migration from version 1001, which release 0.1.0 wrote.
//!
//! There a node had a `name` beside flat attributes and `bodies`, and flags and enumerations were numbers. The tables
//! here are those of that release, and never change. Whatever is malformed is passed on for the reader to report.

use serde_json::{Map, Value, json};

const UNARY: &str = "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor gelu gelu_tanh isinf isnan \
    log log1p log2 nearbyint neg not recip relu rsqrt sigmoid sign sin sinh sqrt tan tanh";
const BINARY: &str = "add sub mul div pow max min sqdiff prelu mod fmod equal greater less logical_and logical_or \
    logical_xor bitwise_and bitwise_or bitwise_xor shift_left shift_right";
const TYPES: &str = "bool_type half_type float_type double_type uint8_type int8_type uint16_type int16_type \
    int32_type int64_type uint32_type uint64_type fp8e4m3fnuz_type fp8e4m3fn_type fp8e5m2_type bf16_type \
    fp8e5m2fnuz_type tuple_type fp4x2_type";
const FLAGS: &str = "ceil_mode center center_point_box collapse column_major count_include_pad dyn_global exclusive \
    largest reverse select_last_index skip_out_of_bounds sorted zero_masked_rows";

fn lists(table: &str, name: &str) -> bool {
    table.split(' ').any(|known| known == name)
}

/// Turns the keys `symbols`, `module` and `results` into those of the current version.
pub(super) fn migrate(graph: &mut Value) {
    normalize(graph);
    let mut bodies = Vec::new();
    if let Some(main) = graph.get_mut("module") {
        module(main, &mut bodies);
    }
    graph["bodies"] = bodies.into();
}

/// Version 1001 took whole floats and flags as integers, and null or `{}` as a key that is absent.
fn normalize(value: &mut Value) {
    match value {
        Value::Bool(flag) => *value = u8::from(*flag).into(),
        Value::Number(number) if number.is_f64() => {
            let float = number.as_f64().unwrap_or(f64::NAN);
            if (float as i64 as f64).to_bits() == float.to_bits() {
                *value = (float as i64).into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Object(entries) => {
            entries.retain(|_, value| !value.is_null() && !value.as_object().is_some_and(Map::is_empty));
            entries.values_mut().for_each(normalize);
        }
        _ => {}
    }
}

/// Moves the modules inside `module` to `bodies`.
fn module(module: &mut Value, bodies: &mut Vec<Value>) {
    let nodes = module.get_mut("nodes").and_then(Value::as_array_mut);
    nodes.into_iter().flatten().filter_map(Value::as_object_mut).for_each(|each| node(each, bodies));
}

fn node(node: &mut Map<String, Value>, bodies: &mut Vec<Value>) {
    let attributes = node.remove("operator");
    let Some(Value::String(name)) = node.remove("name") else { return };
    let mut fields = if let Some(Value::Object(fields)) = attributes { fields } else { Map::new() };
    for (key, value) in &mut fields {
        attribute(&name, key, value);
    }
    let mut indices = Vec::new();
    if let Some(Value::Array(own)) = node.remove("bodies") {
        for mut body in own {
            module(&mut body, bodies);
            indices.push(bodies.len());
            bodies.push(body);
        }
    }
    match indices[..] {
        [] => None,
        [only] => fields.insert("body".into(), only.into()),
        _ => fields.insert("branches".into(), indices.into()),
    };
    node.insert("operator".into(), operator(&name, fields));
}

fn attribute(operator: &str, key: &str, value: &mut Value) {
    let members = match key {
        "target_type" => TYPES,
        "padding_mode" => "explicit same_lower same_upper",
        "mode" if operator == "pad" => "constant reflect edge wrap",
        "mode" => "average max lpnorm",
        "kind" => "product log_sum_exp",
        _ => "",
    };
    if let Some(code) = value.as_u64() {
        if lists(FLAGS, key) {
            *value = (code != 0).into();
        } else if let Some(member) = members.split_whitespace().nth(code as usize) {
            *value = member.into();
        }
    } else if let Some(bits) = value["bits"].as_u64() {
        *value = f64::from_bits(bits).to_string().into();
    } else if let Some(nodes) = value["nodes"].as_array() {
        *value = nodes.iter().map(expression_node).collect();
    }
}

/// A node of an expression was [function, type, operands…].
fn expression_node(node: &Value) -> Value {
    let Some([Value::String(name), dtype, operands @ ..]) = node.as_array().map(Vec::as_slice) else {
        return node.clone();
    };
    let function = match (name.as_str(), operands) {
        ("input" | "constant" | "cast", [operand]) => json!({name: operand}),
        ("where", _) => json!({"where": operands}),
        (_, [a]) if name.starts_with("reduce_") => json!({"reduce": [name, a]}),
        (_, [a]) => json!({"unary": [name, a]}),
        (_, [a, b]) => json!({"binary": [name, a, b]}),
        _ => node.clone(),
    };
    json!([function, dtype])
}

fn operator(name: &str, mut fields: Map<String, Value>) -> Value {
    // These operators now hold the one that they extend as a field, beside the attribute that is their own.
    let extended = match name {
        "quant_convolution" | "fused_convolution" => Some(("convolution", "epilogue")),
        "pooling_indices" => Some(("pooling", "column_major")),
        "prefix_scan" => Some(("scan", "kind")),
        _ => None,
    };
    if let Some((inner, own)) = extended {
        let own = fields.remove_entry(own);
        fields = own.into_iter().chain([(inner.to_owned(), fields.into())]).collect();
    }
    let name = match name.split_once('_') {
        _ if fields.is_empty() && lists(UNARY, name) => return json!({"unary": name}),
        _ if fields.is_empty() && lists(BINARY, name) => return json!({"binary": name}),
        Some(("reduce", _)) => {
            fields.insert("kind".into(), name.into());
            "reduce"
        }
        Some((scatter @ ("scatter" | "scatternd"), combine)) => {
            if combine != "none" {
                fields.insert("combine".into(), combine.into());
            }
            scatter
        }
        _ => match name {
            "@return" => return "return".into(),
            "@param" => "parameter",
            "@literal" => "literal",
            "unknown:" => "unknown",
            "@custom" => {
                let registered = fields.remove("name");
                fields.insert("registered".into(), registered.into());
                "custom"
            }
            other => other,
        },
    };
    Map::from_iter([(name.to_owned(), fields.into())]).into()
}
