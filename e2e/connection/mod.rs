mod failed_reads;
mod logins;
mod proxy;
mod requests;
mod sweep;
mod validation;
mod watches;
