//! What people read and type: findings, exit codes and safe text.
