//! Reads a file's access control list.

use std::fs::File;
use std::os::windows::io::AsRawHandle;
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{CloseHandle, GENERIC_ALL, GENERIC_WRITE, LocalFree};
use windows_sys::Win32::Security::Authorization::{GetSecurityInfo, SE_FILE_OBJECT};
use windows_sys::Win32::Security::{
    ACCESS_ALLOWED_ACE, ACL, DACL_SECURITY_INFORMATION, EqualSid, GetAce, GetTokenInformation,
    INHERIT_ONLY_ACE, IsWellKnownSid, OWNER_SECURITY_INFORMATION, PSID, TOKEN_QUERY, TOKEN_USER, TokenUser,
    WinBuiltinAdministratorsSid, WinCreatorOwnerRightsSid, WinLocalSystemSid,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_APPEND_DATA, FILE_DELETE_CHILD, FILE_WRITE_DATA, WRITE_DAC, WRITE_OWNER,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

const WRITING: u32 = FILE_WRITE_DATA
    | FILE_APPEND_DATA
    | FILE_DELETE_CHILD
    | WRITE_DAC
    | WRITE_OWNER
    | GENERIC_WRITE
    | GENERIC_ALL;
const ENTRY_ALLOWS: u8 = 0;
const ENTRY_DENIES: u8 = 1;

/// A `TOKEN_USER`, with room behind it for the longest identifier that it can point to.
#[repr(C)]
#[derive(Default)]
struct User {
    token: TOKEN_USER,
    identifier: [u64; 9],
}

/// Whether only this user, the administrators and the system own `file` or may write to it.
pub fn is_private(file: &File) -> bool {
    let (mut user, mut token, mut written) = (User::default(), null_mut(), 0);
    let (mut owner, mut list, mut descriptor) = (null_mut(), null_mut(), null_mut());
    let wanted = OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION;
    // SAFETY: each pointer is to a live value of the size given. The owner and the list lie in the descriptor, which
    // is freed after their last use.
    unsafe {
        if OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token) == 0 {
            return false;
        }
        let size = size_of::<User>() as u32;
        let has_user = GetTokenInformation(token, TokenUser, (&raw mut user).cast(), size, &mut written) != 0;
        CloseHandle(token);
        let handle = file.as_raw_handle();
        let status = GetSecurityInfo(
            handle,
            SE_FILE_OBJECT,
            wanted,
            &mut owner,
            null_mut(),
            &mut list,
            null_mut(),
            &mut descriptor,
        );
        let is_private = has_user && status == 0 && trusts_all(user.token.User.Sid, owner, list);
        LocalFree(descriptor);
        is_private
    }
}

/// # Safety
/// `user` is a valid identifier. `owner` and `list` are valid or null.
unsafe fn trusts_all(user: PSID, owner: PSID, list: *const ACL) -> bool {
    // With no list, everyone has every right.
    if owner.is_null() || list.is_null() {
        return false;
    }
    // SAFETY: the caller's promise. An entry is read past its header only once that says which kind it is.
    unsafe {
        let trusted = [WinBuiltinAdministratorsSid, WinLocalSystemSid, WinCreatorOwnerRightsSid];
        let is_trusted = |who: PSID| {
            EqualSid(who, user) != 0 || trusted.iter().any(|&kind| IsWellKnownSid(who, kind) != 0)
        };
        let is_harmless = |index: u16| {
            let mut entry = null_mut();
            if GetAce(list, index.into(), &mut entry) == 0 {
                return false;
            }
            let entry = entry.cast::<ACCESS_ALLOWED_ACE>();
            match (*entry).Header.AceType {
                _ if u32::from((*entry).Header.AceFlags) & INHERIT_ONLY_ACE != 0 => true,
                ENTRY_ALLOWS => {
                    (*entry).Mask & WRITING == 0 || is_trusted((&raw mut (*entry).SidStart).cast())
                }
                kind => kind == ENTRY_DENIES,
            }
        };
        is_trusted(owner) && (0..(*list).AceCount).all(is_harmless)
    }
}
