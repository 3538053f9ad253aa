//! The distribution client and the one copy routine.
