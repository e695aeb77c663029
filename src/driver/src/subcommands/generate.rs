//! `generate`: a language model's answer, as it is written.

use std::time::Instant;

use migraphx::{Precision, SessionOptions, Target};
use migraphx_generate::{Finish, Generator, Request};

use crate::failure::Result;
use crate::flags::Generate;
use crate::output::{print_bytes, print_line};

impl Generate {
    fn options(&self) -> SessionOptions {
        let mut options = SessionOptions::default();
        let targets = [(self.gpu, Target::Gpu), (self.cpu, Target::Cpu), (self.reference, Target::Ref)];
        options.target = targets.into_iter().find_map(|(is_chosen, target)| is_chosen.then_some(target));
        let precisions = [(self.fp16, Precision::Half), (self.bf16, Precision::BFloat16)];
        options.precision = precisions
            .into_iter()
            .find_map(|(is_chosen, precision)| is_chosen.then_some(precision))
            .unwrap_or_default();
        options
    }

    fn request(&self) -> Request {
        let mut request = Request::default();
        (request.max_new_tokens, request.seed) = (self.max_new_tokens, self.seed);
        (request.temperature, request.top_k, request.top_p) = (self.temperature, self.top_k, self.top_p);
        request.repetition_penalty = self.repetition_penalty;
        request
    }
}

pub fn run(flags: &Generate) -> Result {
    let mut generator = Generator::open(&flags.folder, &flags.options())?;
    let (sequence, started) = (generator.add_sequence(), Instant::now());
    if let Some(system) = &flags.system {
        generator.add_message(sequence, "system", system)?;
    }
    if flags.raw {
        generator.start(sequence, &generator.encode(&flags.prompt)?, &flags.request())?;
    } else {
        generator.say(sequence, &flags.prompt, &flags.request())?;
    }
    let (prompt_len, mut times, mut finish) = (generator.sequence_tokens(sequence)?.len(), Vec::new(), None);
    for token in generator.tokens() {
        let token = token?;
        times.push(started.elapsed().as_secs_f64());
        // A model's text must not be able to steer the terminal.
        let shown = token.text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}");
        print_bytes(shown.as_bytes())?;
        finish = token.finish;
    }
    print_line("\n")?;
    let (Some(&first), Some(&last)) = (times.first(), times.last()) else { return Ok(()) };
    print_line(format_args!(
        "Prompt: {prompt_len} tokens, {:.1} a second; first token after {:.1} ms",
        prompt_len as f64 / first,
        first * 1e3
    ))?;
    let rate = if times.len() > 1 {
        format!(", {:.1} a second", (times.len() - 1) as f64 / (last - first))
    } else {
        String::new()
    };
    let ending = match finish {
        Some(Finish::MaxNewTokens) => "; cut off by --max-new-tokens",
        Some(Finish::ContextFull) => "; the context is full",
        _ => "",
    };
    print_line(format_args!("Answer: {} tokens{rate}{ending}", times.len()))
}
