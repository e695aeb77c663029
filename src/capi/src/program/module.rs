//! Modules, and lists of them.

use std::ffi::c_char;
use std::sync::{Mutex, PoisonError};

use migraphx::Program;

use crate::pointers::{array, assign, borrow, borrow_mut, destroy, give, not_null, put, text};
use crate::program::{migraphx_program, migraphx_program_t, print};
use crate::status::{Result, bad_parameter, guard, migraphx_status};

/// A list of instructions with a name. It lives as long as its program.
#[derive(Clone)]
pub struct migraphx_module {
    owner: migraphx_program_t,
    /// Whether the owner only holds this module, and is never destroyed.
    is_free: bool,
    pub(crate) name: String,
}
pub type migraphx_module_t = *mut migraphx_module;
pub type const_migraphx_module_t = *const migraphx_module;

// SAFETY: `owner` is only followed under the header's rules for sharing a program between threads.
unsafe impl Send for migraphx_module {}

impl migraphx_module {
    /// # Safety
    /// The module's program is alive, and nothing changes it meanwhile.
    pub(crate) unsafe fn program(&self) -> &Program {
        // SAFETY: the caller's promise.
        unsafe { &(*self.owner).program }
    }

    /// # Safety
    /// The module's program is alive, and nothing else uses it meanwhile.
    pub(crate) unsafe fn program_mut<'a>(&self) -> &'a mut Program {
        // SAFETY: the caller's promise.
        unsafe { &mut (*self.owner).program }
    }
}

/// The module handles that have been lent, each at a stable address.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "the boxes keep the addresses stable")]
pub(crate) struct LentModules(Mutex<Vec<Box<migraphx_module>>>);

impl LentModules {
    fn lend(&self, module: migraphx_module) -> migraphx_module_t {
        let mut lent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = lent.iter().position(|other| other.owner == module.owner && other.name == module.name);
        let index = known.unwrap_or_else(|| {
            lent.push(Box::new(module));
            lent.len() - 1
        });
        (&raw const *lent[index]).cast_mut()
    }
}

/// Lends the module `name` of `program`.
unsafe fn lend(out: *mut migraphx_module_t, program: migraphx_program_t, name: &str) -> Result {
    let module = migraphx_module { owner: program, is_free: false, name: name.into() };
    // SAFETY: the caller passes null or valid pointers.
    unsafe { put(out, borrow(program, "program")?.modules.lend(module)) }
}

/// The result is borrowed from the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_get_main_module(
    out: *mut migraphx_module_t,
    program: migraphx_program_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_get_main_module", || unsafe { lend(out, program, "main") })
}

/// Adds an empty module, unless there is one of that name. The result is borrowed from the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_create_module(
    out: *mut migraphx_module_t,
    program: migraphx_program_t,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_create_module", || unsafe {
        not_null(out, "out")?;
        let name = text(name, "name")?;
        borrow_mut(program, "program")?.program.create_module(name)?;
        lend(out, program, name)
    })
}

/// A module of no program, which is never freed. An instruction that runs it takes a copy, so it must read
/// and run nothing outside itself. Prefer `migraphx_program_create_module`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_module_create(
    module: *mut migraphx_module_t,
    name: *mut c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_module_create", || unsafe {
        static FREE: LentModules = LentModules(Mutex::new(Vec::new()));
        not_null(module, "module")?;
        let (name, mut holder) = (text(name, "name")?, Program::default());
        holder.create_module(name)?;
        let owner = Box::into_raw(Box::new(migraphx_program::from(holder)));
        put(module, FREE.lend(migraphx_module { owner, is_free: true, name: name.into() }))
    })
}

/// Prints the instructions and an empty line to standard output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_module_print(module: const_migraphx_module_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_module_print", || unsafe {
        let module = borrow(module, "module")?;
        print(&module.program().module_text(&module.name)?)
    })
}

/// A list of references to modules.
#[derive(Clone)]
pub struct migraphx_modules(Vec<migraphx_module>);
pub type migraphx_modules_t = *mut migraphx_modules;
pub type const_migraphx_modules_t = *const migraphx_modules;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_modules_destroy(modules: migraphx_modules_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_modules_destroy", || unsafe { destroy(modules) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_modules_assign_to(
    output: migraphx_modules_t,
    input: const_migraphx_modules_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_modules_assign_to", || unsafe { assign(output, input) })
}

impl migraphx_modules {
    /// The modules' names in the program of `user`, which takes a copy of each that belongs to no program.
    ///
    /// # Safety
    /// As for [`migraphx_module::program_mut`] on `user`.
    pub(crate) unsafe fn names_for(&self, user: &migraphx_module) -> Result<Vec<String>> {
        for module in self.0.iter().filter(|module| module.owner != user.owner) {
            if !module.is_free {
                return Err(bad_parameter(
                    "module_refs",
                    format!("Module {} is in another program", module.name),
                ));
            }
            // SAFETY: the caller's promise; a free module's program is another, and is never destroyed.
            unsafe { user.program_mut().adopt_module(module.program(), &module.name) }?;
        }
        Ok(self.0.iter().map(|module| module.name.clone()).collect())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_modules_create(
    modules: *mut migraphx_modules_t,
    ptr: *mut migraphx_module_t,
    size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_modules_create", || unsafe {
        let copies = array(ptr, size, "ptr")?.iter().map(|&handle| borrow(handle, "ptr").cloned());
        give(modules, migraphx_modules(copies.collect::<Result<_>>()?))
    })
}
