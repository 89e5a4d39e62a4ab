use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use weir_base::ErrorKind;

use crate::*;

fn reader_of(topics: &str, hash: &str) -> Users {
    let mut user = User::new("ann", Secret::parse(hash).unwrap());
    user.set("read", &[topics.into()]).unwrap();
    [("ann".into(), Arc::new(user))].into()
}

#[tokio::test]
async fn a_caller_gets_new_rights_on_renewal_and_is_turned_out_by_a_new_secret() {
    let hash = Secret::hash(b"right");
    let refusals = Arc::new(AtomicUsize::new(0));
    let counted = refusals.clone();
    let access = Access::new(reader_of("a", &hash), b"key", move || _ = counted.fetch_add(1, Ordering::Relaxed));
    let peer = "127.0.0.1:1".parse().unwrap();

    assert!(access.admit_anonymous(peer).is_none());
    assert_eq!(access.log_in("ann", b"wrong", peer).await.unwrap_err().kind(), ErrorKind::Unauthenticated);
    assert_eq!(refusals.load(Ordering::Relaxed), 1);
    let caller = access.log_in("ann", b"right", peer).await.unwrap();
    assert_eq!(caller.check(Need::Topic(Right::Read, "b")).unwrap_err().kind(), ErrorKind::Forbidden);

    access.set_users(reader_of("b", &hash));
    assert!(access.renew(&caller).unwrap().may(Need::Topic(Right::Read, "b")));
    access.set_users(reader_of("b", &Secret::hash(b"other")));
    assert!(access.renew(&caller).is_err());
}
