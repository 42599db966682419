//! Copying into the buffers. Nobody reads those bytes soon, so large copies go past the caches:
//! that saves reading each line before it is overwritten, and leaves the application's data there.

/// # Safety
/// `to` is valid for writing `from.len()` bytes, which nobody else uses.
pub unsafe fn into_buffer(to: *mut u8, from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if from.len() >= 32 << 10 && is_x86_feature_detected!("avx2") {
        // SAFETY: as the caller promises, and the processor has the instructions.
        return unsafe { stream(to, from) };
    }
    // SAFETY: as the caller promises.
    unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn stream(to: *mut u8, from: &[u8]) {
    use std::arch::x86_64::{_mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};
    const LINE: usize = 64;
    let head = to.align_offset(LINE).min(from.len());
    let tail = head + (from.len() - head) / LINE * LINE;
    // SAFETY: all offsets are below `from.len()`, and the streaming stores are aligned. The fence
    // orders them before the extent that will name them.
    unsafe {
        to.copy_from_nonoverlapping(from.as_ptr(), head);
        for at in (head..tail).step_by(LINE / 2) {
            _mm256_stream_si256(
                to.add(at).cast(),
                _mm256_loadu_si256(from.as_ptr().add(at).cast()),
            );
        }
        _mm_sfence();
        to.add(tail).copy_from_nonoverlapping(from.as_ptr().add(tail), from.len() - tail);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_alignment_is_copied_exactly() {
        let from: Vec<u8> = (0..40_000u32).map(|n| (n % 251) as u8 + 1).collect();
        for (skip, len) in (0..70).flat_map(|skip| [(skip, 39_000 + skip * 3), (skip, skip)]) {
            let mut to = vec![0; 40_100];
            // SAFETY: `to` has the room.
            unsafe { super::into_buffer(to[skip..].as_mut_ptr(), &from[1..=len]) };
            assert!(to[skip..skip + len] == from[1..=len]);
            assert!(to[..skip].iter().chain(&to[skip + len..]).all(|byte| *byte == 0));
        }
    }
}
