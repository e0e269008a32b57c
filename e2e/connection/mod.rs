mod failed_reads;
mod logins;
mod proxy;
mod requests;
mod validation;
mod watches;
