mod failed_reads;
mod logins;
mod overlap;
mod proxy;
mod requests;
mod sweep;
mod validation;
mod watches;
