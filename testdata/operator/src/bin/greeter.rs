//! The operand: it logs a greeting with the version of its image, and stays up.

fn main() {
    let version = std::fs::read_to_string("/VERSION").unwrap_or_default();
    let greeting: Vec<String> = std::env::args().skip(1).collect();
    println!("{}! This is greeter {version}.", greeting.join(", "));
    loop {
        std::thread::park();
    }
}
