// Runs before the first paint and before any module loads. It takes the secret out of the address
// bar, and applies the chosen theme so that the wrong one never flashes.

{
  const takeSecret = () => {
    if (!/^#(token|code)=/.test(location.hash)) return;
    window.signInSecret = new URLSearchParams(location.hash.slice(1));
    history.replaceState(null, "", location.pathname);
    dispatchEvent(new Event("sign-in"));
  };
  takeSecret();
  // A link that is pasted into an open tab changes only the fragment, and loads nothing.
  addEventListener("hashchange", takeSecret);

  try {
    document.documentElement.dataset.theme = JSON.parse(localStorage.getItem("theme") ?? '"system"');
  } catch {
    // Storage is turned off, so the system's theme stands.
  }
}
