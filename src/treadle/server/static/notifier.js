// The service worker through which phones show notifications. It handles no requests.

self.addEventListener("notificationclick", (/** @type {any} */ event) => {
  event.notification.close();
  event.waitUntil(/** @type {any} */ (self).clients.openWindow(`/${event.notification.data}`));
});
