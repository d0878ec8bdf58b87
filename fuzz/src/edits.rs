//! The fuzzer's input as edits to an honest conversation, which reach further than random messages do.

/// Each edit is six bytes: which message, what to do, where (three bytes), and a value.
#[derive(Clone, Copy)]
pub struct Edits<'a>(pub &'a [u8]);

impl Edits<'_> {
    /// The message with this number, as it arrives.
    pub fn apply(self, number: usize, message: &[u8]) -> Vec<u8> {
        let mut message = message.to_vec();
        for &[_, kind, low, middle, high, value] in self
            .0
            .as_chunks()
            .0
            .iter()
            .filter(|edit| usize::from(edit[0]) == number)
        {
            let at = u32::from_le_bytes([low, middle, high, 0]) as usize % (message.len() + 1);
            let rest = &mut message[at..];
            match kind % 8 {
                0 => message.truncate(at),
                1 => message.extend(vec![value; low.into()]),
                2 => rest
                    .iter_mut()
                    .take(usize::from(kind))
                    .for_each(|byte| *byte = value),
                3 => rest.iter_mut().take(32).for_each(|byte| *byte = value),
                _ => rest.iter_mut().take(1).for_each(|byte| *byte = value),
            }
        }
        message
    }
}
