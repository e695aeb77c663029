//! Generating text.

use std::ffi::c_char;

use migraphx_generate::{Finish, Generator, Request, SequenceId, Token};

use super::running::migraphx_ext_run_options_t;
use super::session::{migraphx_ext_session_options_t, or_default};
use super::strings::{migraphx_ext_strings, migraphx_ext_strings_t};
use crate::pointers::{array, borrow, borrow_mut, destroy, element, give, not_null, path, put, text};
use crate::program::migraphx_program_t;
use crate::status::{Result, guard, migraphx_status};
use crate::values::parameters::const_migraphx_program_parameters_t;

/// How the tokens of one answer are chosen, and when it ends.
#[derive(Default)]
pub struct migraphx_ext_request(Request);
pub type migraphx_ext_request_t = *mut migraphx_ext_request;

/// The likeliest token each time, until the model ends its text or the context is full.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_request_create(out: *mut migraphx_ext_request_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_request_create", || unsafe { give(out, migraphx_ext_request::default()) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_request_destroy(request: migraphx_ext_request_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_request_destroy", || unsafe { destroy(request) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_request_set_max_new_tokens(
    request: migraphx_ext_request_t,
    count: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_request_set_max_new_tokens", || unsafe {
        borrow_mut(request, "request").map(|request| request.0.max_new_tokens = count)
    })
}

/// A temperature of 0 takes the likeliest token. With any other, a token is drawn from the `top_k` likeliest (0 for
/// all), and of those from the likeliest that together have the probability `top_p` (1 for all).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_request_set_sampling(
    request: migraphx_ext_request_t,
    temperature: f32,
    top_k: usize,
    top_p: f32,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_request_set_sampling", || unsafe {
        let request = &mut borrow_mut(request, "request")?.0;
        (request.temperature, request.top_k, request.top_p) = (temperature, top_k, top_p);
        Ok(())
    })
}

/// Divides the positive logits of tokens that are in the text already, and multiplies their negative ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_request_set_repetition_penalty(
    request: migraphx_ext_request_t,
    penalty: f32,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_request_set_repetition_penalty", || unsafe {
        borrow_mut(request, "request").map(|request| request.0.repetition_penalty = penalty)
    })
}

/// The same seed and text give the same draws. Without one, each answer has another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_request_set_seed(
    request: migraphx_ext_request_t,
    seed: u64,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_request_set_seed", || unsafe {
        borrow_mut(request, "request").map(|request| request.0.seed = Some(seed))
    })
}

/// Tokens that end the answer: besides the model's own end tokens, or with `ignore_end_tokens` in their place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_request_set_stop_tokens(
    request: migraphx_ext_request_t,
    tokens: *const u32,
    count: usize,
    ignore_end_tokens: bool,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_request_set_stop_tokens", || unsafe {
        let request = &mut borrow_mut(request, "request")?.0;
        (request.stop_tokens, request.ignore_end_tokens) =
            (array(tokens, count, "tokens")?.to_vec(), ignore_end_tokens);
        Ok(())
    })
}

/// Whether each token comes with the logits that it was chosen from. On a GPU that slows each step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_request_set_keep_logits(
    request: migraphx_ext_request_t,
    value: bool,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_request_set_keep_logits", || unsafe {
        borrow_mut(request, "request").map(|request| request.0.keep_logits = value)
    })
}

/// A language model with the caches of its sequences. One thread at a time may use it.
pub struct migraphx_ext_generator {
    generator: Generator,
    /// Those of the last step, each with its text as a C string.
    tokens: Vec<(Token, Vec<u8>)>,
    /// The last list of ids that was given out.
    ids: Vec<u32>,
}
pub type migraphx_ext_generator_t = *mut migraphx_ext_generator;

/// Why an answer has ended.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum migraphx_ext_finish {
    /// It goes on.
    migraphx_ext_finish_none = 0,
    /// The token is an end token or a stop token.
    migraphx_ext_finish_stop = 1,
    migraphx_ext_finish_max_new_tokens = 2,
    migraphx_ext_finish_context_full = 3,
}

/// A new token. Its pointers are borrowed until the generator's next step.
#[repr(C)]
pub struct migraphx_ext_token {
    pub sequence: u64,
    pub id: u32,
    pub finish: migraphx_ext_finish,
    /// The UTF-8 text that it completes, with a zero after its `text_size` bytes. It is empty in the middle of a
    /// character, for a token that stops the answer, and for a model with no tokenizer.
    pub text: *const c_char,
    pub text_size: usize,
    /// None, unless the request keeps them.
    pub logits: *const f32,
    pub logits_size: usize,
}

/// # Safety
/// `generator` is null or valid.
unsafe fn inner<'a>(generator: migraphx_ext_generator_t) -> Result<&'a mut Generator> {
    // SAFETY: the caller's promise.
    Ok(&mut unsafe { borrow_mut(generator, "generator") }?.generator)
}

/// # Safety
/// `request` is null or valid.
unsafe fn request_or_default(request: migraphx_ext_request_t) -> Request {
    // SAFETY: the caller's promise.
    unsafe { request.as_ref() }.map(|request| request.0.clone()).unwrap_or_default()
}

/// Lends the ids that `find` gives.
///
/// # Safety
/// The pointers are null or valid.
unsafe fn lend_ids(
    out: *mut *const u32,
    out_size: *mut usize,
    generator: migraphx_ext_generator_t,
    find: impl FnOnce(&mut Generator) -> Result<Vec<u32>>,
) -> Result {
    not_null(out_size, "out_size")?;
    // SAFETY: the caller's promise.
    unsafe {
        let handle = borrow_mut(generator, "generator")?;
        handle.ids = find(&mut handle.generator)?;
        put(out, handle.ids.as_ptr())?;
        put(out_size, handle.ids.len())
    }
}

/// Reads and compiles the model in the folder `name`, or the ONNX decoder `name` with the other files of its folder.
/// NULL `options` are the defaults. The caller owns the generator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_open(
    out: *mut migraphx_ext_generator_t,
    name: *const c_char,
    options: migraphx_ext_session_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_open", || unsafe {
        not_null(out, "out")?;
        let generator = Generator::open(path(name, "name")?, &or_default(options))?;
        give(out, migraphx_ext_generator { generator, tokens: Vec::new(), ids: Vec::new() })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_destroy(
    generator: migraphx_ext_generator_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_destroy", || unsafe { destroy(generator) })
}

/// The compiled step, which shares the generator's weights. The caller owns it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_get_program(
    out: *mut migraphx_program_t,
    generator: migraphx_ext_generator_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_get_program", || unsafe {
        give(out, inner(generator)?.program().clone().into())
    })
}

/// The most tokens that a sequence can have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_get_context(
    out: *mut usize,
    generator: migraphx_ext_generator_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_get_context", || unsafe { put(out, inner(generator)?.context()) })
}

/// The tokens with which the model ends its text. They are borrowed until the next call on the generator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_get_end_tokens(
    out: *mut *const u32,
    out_size: *mut usize,
    generator: migraphx_ext_generator_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_get_end_tokens", || unsafe {
        lend_ids(out, out_size, generator, |generator| Ok(generator.end_tokens().to_vec()))
    })
}

/// The tokens of the UTF-8 `content`, with any that the tokenizer puts around a whole text. They are borrowed until the
/// next call on the generator has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_encode(
    out: *mut *const u32,
    out_size: *mut usize,
    generator: migraphx_ext_generator_t,
    content: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_encode", || unsafe {
        lend_ids(out, out_size, generator, |generator| Ok(generator.encode(text(content, "content")?)?))
    })
}

/// The text of `tokens` without the special ones, as a list of one string. The caller owns the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_decode(
    out: *mut migraphx_ext_strings_t,
    generator: migraphx_ext_generator_t,
    tokens: *const u32,
    count: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_decode", || unsafe {
        give(out, migraphx_ext_strings::of([inner(generator)?.decode(array(tokens, count, "tokens")?)?]))
    })
}

/// Adds an empty sequence, and gives its number. No number is given twice.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_add_sequence(
    out: *mut u64,
    generator: migraphx_ext_generator_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_add_sequence", || unsafe {
        not_null(out, "out")?;
        put(out, inner(generator)?.add_sequence().0)
    })
}

/// Ends the sequence, and leaves its cache to the next that is added.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_remove_sequence(
    generator: migraphx_ext_generator_t,
    sequence: u64,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_remove_sequence", || unsafe {
        Ok(inner(generator)?.remove_sequence(SequenceId(sequence))?)
    })
}

/// The sequence's prompt, and the tokens that have been generated since. They are borrowed until the next call on the
/// generator has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_get_sequence_tokens(
    out: *mut *const u32,
    out_size: *mut usize,
    generator: migraphx_ext_generator_t,
    sequence: u64,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_get_sequence_tokens", || unsafe {
        lend_ids(out, out_size, generator, |generator| {
            Ok(generator.sequence_tokens(SequenceId(sequence))?.to_vec())
        })
    })
}

/// Gives the sequence what the model needs besides its tokens, in host memory and with a batch of 1, and empties its
/// cache. If an encoder lies beside the decoder, these are that one's inputs, and it runs now. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_set_inputs(
    generator: migraphx_ext_generator_t,
    sequence: u64,
    inputs: const_migraphx_program_parameters_t,
    options: migraphx_ext_run_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_set_inputs", || unsafe {
        let limits = options.as_ref().map(|options| options.starting_now()).unwrap_or_default();
        Ok(inner(generator)?.set_inputs(SequenceId(sequence), &borrow(inputs, "inputs")?.0, &limits)?)
    })
}

/// Makes the sequence the text `tokens`, which the next steps continue. The tokens with which it began already are not
/// read again. A NULL `request` is the default. After an error the sequence is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_start(
    generator: migraphx_ext_generator_t,
    sequence: u64,
    tokens: *const u32,
    count: usize,
    request: migraphx_ext_request_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_start", || unsafe {
        Ok(inner(generator)?.start(
            SequenceId(sequence),
            array(tokens, count, "tokens")?,
            &request_or_default(request),
        )?)
    })
}

/// Adds a message of `role`, such as "system", to the sequence's conversation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_add_message(
    generator: migraphx_ext_generator_t,
    sequence: u64,
    role: *const c_char,
    content: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_add_message", || unsafe {
        Ok(inner(generator)?.add_message(
            SequenceId(sequence),
            text(role, "role")?,
            text(content, "content")?,
        )?)
    })
}

/// Adds a message of the user's to the sequence's conversation, and starts the answer, which becomes a message too. A
/// NULL `request` is the default. After an error the conversation is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_say(
    generator: migraphx_ext_generator_t,
    sequence: u64,
    content: *const c_char,
    request: migraphx_ext_request_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_say", || unsafe {
        Ok(inner(generator)?.say(
            SequenceId(sequence),
            text(content, "content")?,
            &request_or_default(request),
        )?)
    })
}

/// Ends the sequence's answer. It keeps the tokens that it has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_stop(
    generator: migraphx_ext_generator_t,
    sequence: u64,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_stop", || unsafe { Ok(inner(generator)?.stop(SequenceId(sequence))?) })
}

/// Gives the running sequences their next tokens, and says how many there are: 0 only if no sequence is running.
/// `options` may be NULL; when they cancel the step, nothing is lost, and the next step goes on from there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_step(
    out: *mut usize,
    generator: migraphx_ext_generator_t,
    options: migraphx_ext_run_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_step", || unsafe {
        not_null(out, "out")?;
        let handle = borrow_mut(generator, "generator")?;
        let limits = options.as_ref().map(|options| options.starting_now()).unwrap_or_default();
        handle.tokens.clear();
        for token in handle.generator.step(&limits)? {
            let terminated = [token.text.as_bytes(), &[0]].concat();
            handle.tokens.push((token, terminated));
        }
        put(out, handle.tokens.len())
    })
}

/// One of the last step's tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_generator_get_token(
    out: *mut migraphx_ext_token,
    generator: migraphx_ext_generator_t,
    idx: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_generator_get_token", || unsafe {
        let (token, terminated) = element(&borrow(generator, "generator")?.tokens, idx)?;
        let finish = match token.finish {
            None => migraphx_ext_finish::migraphx_ext_finish_none,
            Some(Finish::MaxNewTokens) => migraphx_ext_finish::migraphx_ext_finish_max_new_tokens,
            Some(Finish::ContextFull) => migraphx_ext_finish::migraphx_ext_finish_context_full,
            Some(_) => migraphx_ext_finish::migraphx_ext_finish_stop,
        };
        put(
            out,
            migraphx_ext_token {
                sequence: token.sequence.0,
                id: token.id,
                finish,
                text: terminated.as_ptr().cast(),
                text_size: token.text.len(),
                logits: token.logits.as_ptr(),
                logits_size: token.logits.len(),
            },
        )
    })
}
